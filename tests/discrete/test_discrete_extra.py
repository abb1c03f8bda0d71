"""The AC-OPF packages do without `opfnet.discrete`, and it says what to install."""

import signal
import subprocess
import sys
import time

import pytest

WITHOUT = "import sys; sys.modules.update(dict.fromkeys(['highspy', 'pyscipopt', 'sklearn'])); import opfnet.cli; "


def test_no_other_package_imports_it(root):
    users = {
        path.parent.name for path in (root / "opfnet").rglob("*.py") if "opfnet.discrete" in path.read_text("utf-8")
    }
    assert users == {"cli", "commitment", "branching", "maxcut"}


@pytest.mark.parametrize(
    "arguments",
    [["branch", "model.lp"], ["replan", "rts_gmlc/2020-07-06", "cases/rts_gmlc_hot_afternoon.csv", "--start", "8"]],
)
def test_a_missing_solver_names_the_extra(root, arguments):
    program = f"{WITHOUT}opfnet.cli.main({arguments})"
    ended = subprocess.run([sys.executable, "-c", program], cwd=root, capture_output=True, text=True)
    assert ended.returncode == 2 and ended.stderr.endswith("pip install 'opfnet[discrete]'\n")


@pytest.mark.parametrize(
    "work",
    [
        "from opfnet.discrete.maxcut import *; solve = lambda n: solve_maxcut(random_graph(20 * n), progress=False)",
        "from opfnet.discrete.commitment import *; solve = lambda n: plan_day(load_instance('2020-01-27', 4 * n - 3))",
        "from opfnet.discrete.branching import *; solve = lambda n: collect([set_cover(n_rows=300)] * n**3, n**3)",
    ],
    ids=["maxcut", "commitment", "branching"],
)
def test_ctrl_c_ends_the_work_and_is_not_lost(work):
    program = f"{work}; solve(1); print(flush=True); solve(12); print('finished')"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate()
    assert not out and errors.strip().endswith(b"KeyboardInterrupt")
