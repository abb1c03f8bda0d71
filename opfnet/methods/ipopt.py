"""The AC problem in polar form, solved by Ipopt through CasADi."""

from __future__ import annotations

import threading
import time
from typing import Any

import casadi
import numpy as np
from scipy import sparse

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, has_own_limits, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.scaling import on_fitting_base
from opfnet.grid.tables import Array
from opfnet.methods.polar import Polar
from opfnet.support.parallel import checkpoint

OPTIONS = {"print_level": 0, "sb": "yes", "tol": 1e-6, "max_iter": 200}
#: About 1.5 times as fast as the defaults. Where they reach no verdict, those are tried.
TUNED = OPTIONS | {
    "mumps_pivot_order": 0,
    "mumps_permuting_scaling": 0,
    "mumps_scaling": 0,
    "mumps_mem_percent": 50,
    "fast_step_computation": "yes",
    "mu_strategy": "adaptive",
}
# Ipopt scales its tests and relaxes its bounds, so a point that it accepts may still miss the checker's tolerances.
STRICT = OPTIONS | {"tol": 1e-8, "constr_viol_tol": 1e-8, "bound_relax_factor": 1e-10, "max_iter": 500}
WARM = {"warm_start_init_point": "yes", "mu_init": 1e-3}

# MUMPS, Ipopt's linear solver, keeps global state.
ONE_AT_A_TIME = threading.Lock()


@on_fitting_base
def solve_with_ipopt(case: Case, batch: Batch, answers: Answers, start: Point | None = None) -> None:
    """Fill `answers` one scenario after another, from a flat start unless `start` has one row or a row for each."""
    base = make_batch(case)
    switching = has_own_limits(case, batch, ("rating",)).any() or not all(
        (ours == theirs).all()
        for ours, theirs in ((batch.branch_on, base.branch_on), (batch.reference >= 0, base.reference >= 0))
    )
    with ONE_AT_A_TIME:
        model = case.built(_Nlp, bool(switching))
    for k in range(batch.n):
        checkpoint()
        rows = slice(k, k + 1)
        begin = None if start is None else start.take(slice(1) if len(start.va) == 1 else rows)
        with ONE_AT_A_TIME:
            model.solve(batch.take(rows), answers.take(rows), begin)


def ipopt(problem: dict[str, Any], options: dict[str, Any], **settings: Any) -> casadi.Function:
    """A quiet Ipopt for `problem`. Call this and its result under `ONE_AT_A_TIME`."""
    quiet = {"print_time": False, "show_eval_warnings": False, "calc_lam_p": False}
    return casadi.nlpsol("opf", "ipopt", problem, quiet | settings | {"ipopt": options})


def run(solver: casadi.Function, answers: Answers, **inputs: Array) -> dict[str, Array] | None:
    """What Ipopt converges to, if it does. Its time, iterations and any verdict go to `answers` of one row."""
    began = time.perf_counter()
    result = solver(**inputs)
    stats = solver.stats()
    answers.time[0] += time.perf_counter() - began
    answers.iterations[0] += stats["iter_count"]
    if stats["return_status"] == "NonIpopt_Exception_Thrown":  # how CasADi reports Ctrl-C
        raise KeyboardInterrupt
    if stats["return_status"] == "Infeasible_Problem_Detected":
        answers.status[0] = Status.INFEASIBLE
    return {name: values.full().ravel() for name, values in result.items()} if stats["success"] else None


class _Nlp(Polar):
    def __init__(self, case: Case, switching: bool) -> None:
        super().__init__(case, switching)
        self.switching = switching
        self.solvers: dict[frozenset, casadi.Function] = {}
        network, equations = self.network, self.equations
        injections, rows, n_bus = network.injections, network.rows, network.n_bus

        symbol = casadi.SX.sym
        va, vm, injection = symbol("va", n_bus), symbol("vm", n_bus), symbol("injection", len(injections))
        load, cost = symbol("load", 2 * n_bus), symbol("cost", *injections.cost.shape)
        self.scaled = np.flatnonzero(self.is_current | self.is_soft)  #: ratings that are no constant bound
        give, penalty = symbol("give", self.n_give), symbol("penalty", self.n_give)
        rating = symbol("rating", len(self.scaled))
        parameters = [load, casadi.vec(cost), penalty, rating]
        angle = _pick(va, equations.pair_from) - _pick(va, equations.pair_to)
        product = _pick(vm, equations.pair_from) * _pick(vm, equations.pair_to)
        lifted = casadi.vertcat(vm**2, product * casadi.cos(angle), product * casadi.sin(angle))
        setting = symbol("setting", len(network.controls.nominal))
        flow = self._with_setting(_times(equations.flow, lifted), va, vm, setting)
        if switching:
            parameters.append(symbol("branch_on", network.n_branch))
            flow = flow * casadi.repmat(parameters[-1], 4)
        drawn = _times(equations.incidence, flow) + _times(equations.shunt, lifted) + load
        drawn += casadi.DM(np.r_[network.current.real, network.current.imag]) * casadi.vertcat(vm, vm)
        controls, first = network.controls, 2 * len(network.controls)
        for k, (bus, per_step) in enumerate(zip(controls.bank_bus.tolist(), controls.per_step, strict=True), first):
            drawn[n_bus + bus] -= per_step * (setting[k] - controls.nominal[k]) * vm[bus] ** 2
        squared = _pick(flow, self.rated) ** 2 + _pick(flow, 2 * network.n_branch + self.rated) ** 2
        stretch, soft_vm = casadi.SX.ones(network.n_branch), _pick(vm, self.soft_buses)
        for k, branch in enumerate(self.soft_branches.tolist()):
            stretch[branch] += give[k]
        for k, at in enumerate(self.scaled.tolist()):
            end = int(self.rated[at])
            allowed = rating[k] * stretch[end % network.n_branch]
            squared[at] -= (allowed * vm[int(network.ends.ravel()[end])] if self.is_current[at] else allowed) ** 2
        vm_give = _pick(give, np.arange(len(self.soft_branches), self.n_give))
        self.problem = {
            "x": casadi.vertcat(va, vm, injection, setting, give),
            "p": casadi.vertcat(*parameters),
            "f": casadi.sum1(sum(cost[:, power] * injection**power for power in range(cost.shape[1])))
            + casadi.dot(penalty, give),
            "g": casadi.vertcat(
                drawn - _times(injections.supply, injection),
                squared,
                _pick(va, network.ends[0, self.angled]) - _pick(va, network.ends[1, self.angled]),
                _times(rows.of_injections, injection) + _times(rows.of_flows, flow) + _times(rows.of_vm, vm),
                soft_vm - vm_give,
                -soft_vm - vm_give,
            ),
        }

    def _with_setting(self, flow: casadi.SX, va: casadi.SX, vm: casadi.SX, setting: casadi.SX) -> casadi.SX:
        """The flows, with those of branches whose tap or shift is set written anew."""
        network, controls = self.network, self.network.controls
        rows, n = controls.branch, len(controls)
        if not n:
            return flow
        usable = casadi.DM(1.0 * (self.equations.pair[rows] >= 0))
        sizes = _pick(vm, network.ends[0, rows]) * controls.nominal[:n] / setting[:n], _pick(vm, network.ends[1, rows])
        angle = _pick(va, network.ends[0, rows]) - _pick(va, network.ends[1, rows])
        angle -= setting[n : 2 * n] - controls.nominal[n : 2 * n]
        for end, sign in enumerate((1, -1)):
            own, mutual, at = network.own[end, rows], network.mutual[end, rows], end * network.n_branch + rows
            size, turn = sizes[0] * sizes[1] * np.abs(mutual), sign * angle + np.angle(mutual)
            flow[at.tolist()] = usable * (sizes[end] ** 2 * own.real + size * casadi.cos(turn))
            flow[(2 * network.n_branch + at).tolist()] = usable * (sizes[end] ** 2 * own.imag + size * casadi.sin(turn))
        return flow

    def solver(self, options: dict[str, Any], warm: bool) -> casadi.Function:
        key = frozenset((options | WARM if warm else options).items())
        if key not in self.solvers:
            self.solvers[key] = ipopt(self.problem, dict(key))
        return self.solvers[key]

    def solve(self, batch: Batch, answers: Answers, start: Point | None) -> None:
        """Solve a batch of one. If the checker rejects what Ipopt accepts, go on from there at tighter tolerances."""
        scenario = batch.row(0)
        problem = self.bounds(scenario) | {"p": self._parameters(scenario)}
        guess = self.flat_start(scenario) if start is None else self._warm_start(start, scenario)
        answers.clear()
        answers.engine[0], answers.time[0] = ENGINES.index("ipopt"), 0.0
        if scenario.reference.max() < 0:  # no generator runs
            answers.status[0] = Status.INFEASIBLE
            return
        result = run(self.solver(TUNED, "lam_g0" in guess), answers, **problem, **guess)
        if result is None and answers.status[0] == Status.FAILED:
            result = run(self.solver(OPTIONS, "lam_g0" in guess), answers, **problem, **guess)
        if result is not None and not self._accept(batch, answers, result):
            guess = {"x0": result["x"], "lam_x0": result["lam_x"], "lam_g0": result["lam_g"]}
            if result := run(self.solver(STRICT, True), answers, **problem, **guess):
                self._accept(batch, answers, result)

    def _parameters(self, scenario: Batch) -> Array:
        network, soft = self.network, self.soft_branches
        least = np.nan_to_num(scenario.rating.reshape(2, -1).min(axis=0)[soft], posinf=1)
        penalty = np.r_[network.overload_penalty[soft] * least, network.voltage_penalty[self.soft_buses]]
        rating = np.nan_to_num(scenario.rating[self.rated[self.scaled]], posinf=0)
        return np.r_[
            scenario.load, scenario.cost.T.ravel(), penalty, rating, scenario.branch_on if self.switching else []
        ]

    def _accept(self, batch: Batch, answers: Answers, result: dict[str, Array]) -> bool:
        point, flow = self.point(result, batch.row(0)), np.empty(answers.flow.shape)
        verdict = check(self.network, batch, point, flow)
        if verdict.optimal[0]:
            answers.point.put(slice(None), point)
            answers.flow[:], answers.shed[:], answers.imbalance[:] = flow, 0, 0
            answers.status[0], answers.cost[:], answers.violation[:] = Status.OPTIMAL, verdict.cost, verdict.violation
        return bool(verdict.optimal[0])

    def _warm_start(self, start: Point, scenario: Batch) -> dict[str, Array]:
        start = Point(*(values[0] for values in start))
        setting = np.where(np.isnan(start.setting), self.network.controls.nominal, start.setting)
        own = np.r_[setting, np.zeros(self.n_give)]
        guess = {"x0": np.nan_to_num(np.r_[start.va, np.nan_to_num(start.vm, nan=1), start.injection, own])}
        if np.isnan(start.price).all():
            return guess
        of_ratings = start.rating_dual[self.rated] / (2 * scenario.rating[self.rated])
        return guess | {
            "lam_x0": np.nan_to_num(np.concatenate([0 * start.va, start.vm_dual, 0 * start.injection, 0 * own])),
            "lam_g0": np.nan_to_num(
                np.r_[
                    start.price,
                    of_ratings,
                    start.angle_dual[self.angled],
                    start.row_dual,
                    np.zeros(2 * len(self.soft_buses)),
                ]
            ),
        }


def _pick(vector: casadi.SX, rows: Array) -> casadi.SX:
    return vector[rows.tolist(), 0] if len(rows) else casadi.SX(0, 1)


def _times(matrix: sparse.csr_array, vector: casadi.SX) -> casadi.SX:
    return casadi.densify(casadi.DM(sparse.csc_matrix(matrix)) @ vector)
