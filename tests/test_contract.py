"""What every method promises."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import opfnet
from opfnet.methods.registry import METHODS

CASE = opfnet.load_case("case14_ieee")
STATUS = {"ac": "optimal", "ipopt": "optimal", "soc": "bound", "sdp": "bound"}
WIDTHS = {"vm": 14, "va": 14, "price": 14, "unserved": 14, "pg": 5, "qg": 5, "p_from": 20, "loading": 20}


@pytest.mark.parametrize("method", METHODS)
def test_every_method_gives_the_same_kind_of_solution(method, model14):
    options = {"method": method, "model": model14 if method == "nn" else None}
    draws = opfnet.sample(CASE, 3, p=0.1, seed=8)
    one, many, exact = opfnet.solve(CASE, **options), opfnet.solve(CASE, draws, **options), opfnet.solve(CASE, draws)
    assert one.status == STATUS.get(method, "approximate") and (many.status == one.status).all()
    assert isinstance(one.cost, float) and isinstance(one.engine, str) and one.time > 0
    for name, width in WIDTHS.items():
        assert getattr(one, name).shape == (width,) and getattr(many, name).shape == (3, width)
    np.testing.assert_allclose(many.cost, exact.cost, rtol=0.08)
    np.testing.assert_allclose(many.pg.sum(axis=1), draws.pd.sum(axis=1), rtol=0.08)
    assert one.status != "bound" or (many.cost <= exact.cost * (1 + 1e-6)).all()
    assert one.buses.index.tolist() == list(range(1, 15)) and len(many.branches) == 60
    assert one.generators["bus"].tolist() == [1, 2, 3, 6, 8]
    assert (opfnet.repair(many).violation < 1e-6).all()


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"nn"}))
def test_every_solver_explains_an_infeasible_scenario(method):
    solution = opfnet.solve(CASE, opfnet.Scenarios(pd=np.outer([1, 2], CASE.pd), qd=[CASE.qd] * 2), method=method)
    assert solution.solved[0] and solution.status[1] == "infeasible" and np.isnan(solution.cost[1])
    assert solution.unserved[1].sum() > 2 * CASE.pd.sum() - CASE.generators.pg_max.sum()
    assert solution.served_cost[1] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "acc"}, "one of ac, ipopt"),
        ({"method": "nn"}, "needs model"),
        ({"rounds": 2}, "takes tolerance"),
        ({"workers": 0}, "workers"),
        ({"model": "case14_ieee"}, "load_model"),
        ({"model": "case14_ieee", "method": "soc"}, "load_model"),
        ({"start": np.ones(14)}, "complex voltages"),
        ({"scenarios": np.ones((2, 14))}, "Scenarios"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(opfnet.InputError, match=message):
        opfnet.solve(CASE, **options)


def test_a_start_saves_iterations():
    cold = opfnet.solve(CASE)
    warm = opfnet.solve(CASE, start=cold)
    assert warm.iterations < cold.iterations / 2 and warm.cost == pytest.approx(cold.cost, rel=1e-6)
    assert opfnet.solve(CASE, start=cold.voltage).cost == pytest.approx(cold.cost, rel=1e-6)


def test_a_plain_solve_imports_no_heavy_library():
    heavy = "{'torch', 'cvxpy', 'pandapower', 'pandas', 'casadi'} & set(sys.modules)"
    program = f"import sys, opfnet; opfnet.solve(opfnet.load_case('case5_pjm')).pg; print({heavy})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


def test_ctrl_c_stops_threads():
    program = (
        "import opfnet; case = opfnet.load_case('case2000_goc'); draws = opfnet.sample(case, 5000, p=0.05);"
        "opfnet.solve(case, draws[:4]); print(flush=True); opfnet.solve(case, draws, workers=2); print('finished')"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(0.5)
        process.send_signal(signal.SIGINT)
        out, errors = process.communicate()
    assert b"KeyboardInterrupt" in errors and b"finished" not in out
