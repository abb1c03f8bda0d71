"""The AC-OPF packages do without `opfnet.discrete`, and it says what to install."""

import subprocess
import sys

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
