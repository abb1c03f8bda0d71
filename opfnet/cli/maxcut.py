"""The command for max-cut and QUBO."""

import json
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from opfnet.cli.options import Seed
from opfnet.cli.output import AsJson, plain
from opfnet.support.errors import InputError


def maxcut(
    file: Annotated[Path, Argument(metavar="FILE", help="An edge list: 'n m', then m lines 'i j weight'.")],
    time_limit: Annotated[float | None, Option(help="Seconds, after which the best cut and a bound are given.")] = None,
    gate: Annotated[str, Option(help="When to solve the SDP: learned, rule, always, or a gate's file.")] = "learned",
    qubo: Annotated[bool, Option("--qubo", help="FILE lists a symmetric Q. Minimise x'Qx over binary x.")] = False,
    maximise: Annotated[bool, Option("--maximise", help="With --qubo, maximise.")] = False,
    seed: Seed = 0,
    as_json: AsJson = False,
) -> None:
    """Find the heaviest cut of a graph, or solve a QUBO, and prove it. Exit 1 if the time limit comes first."""
    from opfnet.discrete.maxcut import solve_maxcut, solve_qubo

    if maximise and not qubo:
        raise InputError("--maximise: expected --qubo with it; a cut is always maximised")
    solve = partial(solve_qubo, maximise=maximise) if qubo else solve_maxcut
    result = solve(file, time_limit=time_limit, gate=gate, seed=seed)
    print(json.dumps(plain(vars(result))) if as_json else result)
    raise Exit(0 if result.status == "optimal" else 1)
