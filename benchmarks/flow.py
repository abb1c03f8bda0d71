"""Power flows beside p3s and lightsim2grid, and the screening of all outages.

    pip install pandapower p3s-cpp lightsim2grid
    python benchmarks/flow.py [batches] [screens] [FILE.raw ...]

All three solve pandapower's networks with each load 5% up or down at random, from the voltages of the base case, on one
core. The peers get their inputs ready-made and a tolerance of 1e-8 p.u., and the best of their settings counts.
p3s gives voltages only, so its flows are four sparse products; lightsim2grid gives the flows at one end.
"""

import sys
import time
import warnings
from functools import partial

import numpy as np
from common import header, row, timed

import opfnet

BATCHES = {"case118": 4096, "case1354pegase": 384, "case9241pegase": 64}
TOLERANCE = 1e-8


def fastest(contenders, repeats=3):
    """By name, the least processor seconds of any of its settings. They take turns, as the machine's speed drifts."""
    best = dict.fromkeys(contenders, np.inf)
    for _ in range(repeats):
        for name, settings in contenders.items():
            for run in settings:
                began = time.process_time()
                run()
                best[name] = min(best[name], time.process_time() - began)
    return best


def ours(case, scenarios):
    flow = opfnet.power_flow(case, scenarios, workers=1, progress=False)
    assert flow.solved.all()
    return flow.vm, flow.va, flow.p_from, flow.q_from, flow.p_to, flow.q_to, flow


def p3s_settings(net, change):
    """`change` is (n, n_bus) MVA more load."""
    from p3s.nr_klu import Solver

    model = net._ppc["internal"]
    ybus, start, ends = model["Ybus"].tocsr(), model["V"], model["branch"][:, :2].real.astype(int).T
    power = np.ascontiguousarray((model["Sbus"] - change / net.sn_mva).T)

    def run(solver, line_search):
        found = solver.solve_batch(power, start, tol=TOLERANCE, n_threads=1, line_search=line_search)
        voltage = found["V"]
        assert found["converged"].all()
        flows = [voltage[end] * (model[name] @ voltage).conj() for end, name in zip(ends, ("Yf", "Yt"), strict=True)]
        return np.abs(voltage).T, flows

    solvers = [Solver(ybus.indptr, ybus.indices, ybus.data, model["pv"], model["pq"], ordering) for ordering in (0, 1)]
    return [lambda solver=solver, search=search: run(solver, search) for solver in solvers for search in (False, True)]


def lightsim_settings(net, factors):
    from lightsim2grid.algorithm import AlgorithmType
    from lightsim2grid.lightsim2grid_cpp import InjectionSweepCPP
    from lightsim2grid.network import init_from_pandapower

    model, start = init_from_pandapower(net), net._ppc["internal"]["V"]
    p, q = (np.ascontiguousarray(net.load[name].to_numpy() * factors[:, net.load.bus]) for name in ("p_mw", "q_mvar"))

    def prepared(algorithm):
        model.change_algorithm(getattr(AlgorithmType, algorithm))
        sweep = InjectionSweepCPP(model)
        sweep.change_algorithm(getattr(AlgorithmType, algorithm))
        sweep.nb_thread = 1

        def run():
            sweep.modify_load_p(p)
            sweep.modify_load_q(q)
            sweep.compute(start.copy(), 50, TOLERANCE * net.sn_mva)
            assert sweep.get_status() == 1, algorithm
            sweep.compute_power_flows()
            return np.abs(sweep.get_voltages()), sweep.get_power_flows()

        return run

    return [prepared(algorithm) for algorithm in ("NRSing_KLU", "NR_KLU", "FDPF_XB_KLU", "FDPF_BX_KLU")]


def batches():
    import pandapower
    import pandapower.networks

    header("Network", "opfnet, ms", "p3s, ms", "lightsim2grid, ms", "Speed-up", "With `violation`, ms", "Off p3s, p.u.")
    for name, n in BATCHES.items():
        net = getattr(pandapower.networks, name)()
        case = opfnet.load_case(net)
        pandapower.runpp(net, numba=False)
        factors = np.random.default_rng(0).uniform(0.95, 1.05, (n, case.n_bus))
        load = np.zeros(case.n_bus, complex)
        np.add.at(load, net.load.bus, net.load.p_mw + 1j * net.load.q_mvar)
        change = load * (factors - 1)
        scenarios = opfnet.Scenarios(pd=case.pd + change.real, qd=case.qd + change.imag)
        contenders = {
            "opfnet": [lambda case=case, scenarios=scenarios: ours(case, scenarios)],
            "p3s": p3s_settings(net, change),
            "lightsim2grid": lightsim_settings(net, factors),
        }
        contenders["judged"] = [lambda case=case, scenarios=scenarios: ours(case, scenarios)[-1].violation]
        error = np.abs(contenders["p3s"][0]()[0] - ours(case, scenarios)[0]).max()
        mine, *theirs, judged = (1e3 * seconds / n for seconds in fastest(contenders).values())
        row(name, mine, *theirs, min(theirs) / mine, judged, f"{error:.0e}")


def screens():
    header("Case", "Outages", "Islanding", "Unsolved", "Break a limit", "Seconds on two cores")
    for name in ("case118_ieee", "case1354_pegase", "case9241_pegase"):
        case = opfnet.load_case(name)
        optimum = opfnet.solve(case)
        opfnet.screen(case, dispatch=optimum, branches=case.branches.id[0])
        study, seconds = timed(lambda: opfnet.screen(case, dispatch=optimum, workers=2, progress=False))  # noqa: B023
        totals = study.totals()
        row(name, *(f"{totals[count]:,}" for count in ("outages", "islanding", "unsolved", "violating")), seconds)


def stored(path):
    """How far the power flow of a solved file is from its stored voltages, without and with reactive limits."""
    case = opfnet.load_case(path)
    voltage, own = case.buses.vm * np.exp(1j * np.radians(case.buses.va)), ~case.buses.is_inner
    flows = (opfnet.power_flow(case, q_limits=limits) for limits in (False, True))
    row(case.name, *(f"{np.nanmax(np.abs(flow.voltage - voltage)[own]):.1e}" for flow in flows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ("batches", "screens"):
        {"batches": batches, "screens": screens}.get(part, partial(stored, part))()
