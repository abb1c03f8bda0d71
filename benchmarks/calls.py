"""Every public call and command, on a small and a large input, beside its peer or its floor.

python benchmarks/calls.py [NAME ...] [--size small|large]

A NAME is a shell pattern, such as 'write_*' or 'opfnet *'. Times are CPU time with one thread, the least of a few runs
after the first. The grids are case57_ieee for 24 hours and case793_goc for 168; call_inputs.py has the other inputs.
"""

import os

os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "LOKY_MAX_CPU_COUNT", "TQDM_DISABLE"), "1")

import argparse
import compileall
import sys
import tempfile
import traceback
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path

from call_inputs import Inputs, clock
from call_rows import CALLS, COMMANDS, PEERS, RECORDS, Seconds, python
from common import header, row
from typer.main import get_command

import opfnet
from opfnet.cli import app
from opfnet.discrete import branching, commitment, maxcut

ENOUGH = 0.1  #: seconds; quicker work is repeated
FELT = 0.1  #: seconds; a row that loses less is not among the worst, whatever its ratio
START = "starting Python with NumPy"


def without_a_row():
    public = {f"opfnet {name}" for name in get_command(app).commands} | set(opfnet.__all__)
    for module in (opfnet.nn, branching, commitment, maxcut):
        prefix = module.__name__.rpartition(".")[2]
        public |= {f"{prefix}.{name}" for name in module.__all__ if not name.isupper()}
    return sorted(public - RECORDS - {name.partition(",")[0] for name in names()})


def names():
    return [*CALLS, *(f"opfnet {name}" for name in COMMANDS)]


def once(work, inputs):
    began = clock()
    result = work(inputs)
    return result if isinstance(result, Seconds) else clock() - began


@cache
def seconds(work, inputs):
    """The first run does not count: it loads libraries, and a larger input may compile code of its own."""
    work(inputs)
    runs = [once(work, inputs)]
    while len(runs) < 2 or (sum(runs) < ENOUGH and len(runs) < 20):
        runs.append(once(work, inputs))
    return min(runs)


def measured(name, inputs):
    """Our seconds, the peer or floor, and its seconds."""
    if name in CALLS:
        work, peer = CALLS[name]
        return seconds(work, inputs), peer, seconds(PEERS[peer], inputs)
    command = name.removeprefix("opfnet ")
    arguments, calls = COMMANDS[command]
    floor = seconds(PEERS[START], inputs) + sum(seconds(CALLS[call][0], inputs) for call in calls)
    return once(lambda i: python("-m", "opfnet", command, *arguments(i)), inputs), f"{START}, and its calls", floor


def milliseconds(seconds):
    return 1e3 * seconds if seconds < 0.1 else f"{1e3 * seconds:,.0f}"


def main(patterns, sizes):
    """Return what went wrong, if anything."""
    if missing := without_a_row():
        return f"no row for {', '.join(missing)}"
    compileall.compile_dir(Path(opfnet.__file__).parent, quiet=1)  # as pip does, or each command would compile it
    chosen, gaps, failed = [name for name in names() if any(fnmatchcase(name, p) for p in patterns)], {}, []
    header("Call", "Peer or floor", *(cell for size in sizes for cell in (f"{size}, ms", "peer, ms", "ratio")))
    with tempfile.TemporaryDirectory() as folder:
        inputs = [Inputs(Path(folder, size), size == "large") for size in sizes]
        for name in chosen:
            try:
                found = {each.size: measured(name, each) for each in inputs}
            except Exception:  # the other rows are still of use
                traceback.print_exc()
                failed.append(name)
                continue
            cells = []
            for size, (ours, peer, theirs) in found.items():
                ratio = ours / theirs
                cells += [milliseconds(ours), milliseconds(theirs), ratio if ratio < 100 else round(ratio)]
                if ours - theirs > FELT:
                    gaps[name] = max(gaps.get(name, ()), (ratio, size, peer))
            row(f"`{name}`", peer, *cells)
    print(f"\nThe worst gaps, among the rows that lose more than {1e3 * FELT:.0f} ms:\n")
    for k, name in enumerate(sorted(gaps, key=gaps.get, reverse=True)[:3], 1):
        print("{}. `{}` takes {:.0f} times as long, on the {} input, as {}.".format(k, name, *gaps[name]))
    return f"failed: {', '.join(failed)}" if failed else None if chosen else f"no row is called {' or '.join(patterns)}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["*"])
    parser.add_argument("--size", choices=["small", "large"])
    options = parser.parse_args()
    sys.exit(main(options.names, [options.size] if options.size else ["small", "large"]))
