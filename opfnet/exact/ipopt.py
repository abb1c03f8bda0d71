"""The AC problem in polar form, solved by Ipopt through CasADi."""

from __future__ import annotations

import threading
import time
from typing import Any

import casadi
import numpy as np
from scipy import sparse

from opfnet.grid.answers import ENGINES, Answers, Point, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Array, Case
from opfnet.grid.checker import check
from opfnet.grid.equations import build_equations
from opfnet.grid.network import network_of
from opfnet.parallel import checkpoint

OPTIONS = {"print_level": 0, "sb": "yes", "tol": 1e-6, "max_iter": 200}
# Ipopt scales its tests and relaxes its bounds, so a point that it accepts may still miss the checker's tolerances.
STRICT = OPTIONS | {"tol": 1e-8, "constr_viol_tol": 1e-8, "bound_relax_factor": 1e-10, "max_iter": 500}
WARM = {"warm_start_init_point": "yes", "mu_init": 1e-3}

# MUMPS, Ipopt's linear solver, keeps global state.
_ONE_AT_A_TIME = threading.Lock()


def solve_with_ipopt(case: Case, batch: Batch, answers: Answers, start: Point | None = None) -> None:
    """Fill `answers` one scenario after another, from a flat start unless `start` has one row or a row for each."""
    base = make_batch(case)
    switching = not all(
        (ours == theirs).all()
        for ours, theirs in ((batch.branch_on, base.branch_on), (batch.reference >= 0, base.reference >= 0))
    )
    with _ONE_AT_A_TIME:
        model = case.built(_Model, switching)
    for k in range(batch.n):
        checkpoint()
        rows = slice(k, k + 1)
        begin = None if start is None else start.take(slice(1) if len(start.va) == 1 else rows)
        with _ONE_AT_A_TIME:
            model.solve(batch.take(rows), answers.take(rows), begin)


class _Model:
    """Variables: va, vm and the injections. Constraints: balances, ratings, angles and capability curves."""

    def __init__(self, case: Case, switching: bool) -> None:
        self.network = network = network_of(case)
        self.switching = switching
        self.solvers: dict[tuple[bool, bool], casadi.Function] = {}
        base, injections, n_bus = make_batch(case).row(0), network.injections, network.n_bus
        usable = network.ends[0] != network.ends[1] if switching else base.branch_on
        equations = build_equations(network, usable, (base.reference >= 0) | switching)
        self.rated = np.flatnonzero(np.isfinite(network.rating) & usable)
        self.angled = np.flatnonzero((np.isfinite(network.angle_min) | np.isfinite(network.angle_max)) & usable)

        symbol = casadi.SX.sym
        va, vm, injection = symbol("va", n_bus), symbol("vm", n_bus), symbol("injection", len(injections))
        load, cost = symbol("load", 2 * n_bus), symbol("cost", *injections.cost.shape)
        parameters = [load, casadi.vec(cost)]
        angle = _pick(va, equations.pair_from) - _pick(va, equations.pair_to)
        product = _pick(vm, equations.pair_from) * _pick(vm, equations.pair_to)
        lifted = casadi.vertcat(vm**2, product * casadi.cos(angle), product * casadi.sin(angle))
        flow = _times(equations.flow, lifted)
        if switching:
            parameters.append(symbol("branch_on", network.n_branch))
            flow = flow * casadi.repmat(parameters[-1], 4)
        drawn = _times(equations.incidence, flow) + _times(equations.shunt, lifted) + load
        squared = _pick(flow, self.rated) ** 2 + _pick(flow, 2 * network.n_branch + self.rated) ** 2
        self.is_current = np.tile(network.limits_current, 2)[self.rated]
        self.rating = network.rating.ravel()[self.rated]
        allowance = casadi.DM(self.is_current * self.rating**2) * _pick(lifted, network.ends.ravel()[self.rated])
        self.problem = {
            "x": casadi.vertcat(va, vm, injection),
            "p": casadi.vertcat(*parameters),
            "f": casadi.sum1(sum(cost[:, power] * injection**power for power in range(cost.shape[1]))),
            "g": casadi.vertcat(
                drawn - _times(injections.supply, injection),
                squared - allowance,
                _pick(va, network.ends[0, self.angled]) - _pick(va, network.ends[1, self.angled]),
                _times(injections.capability, injection),
            ),
        }

    def solver(self, strict: bool, warm: bool) -> casadi.Function:
        if (strict, warm) not in self.solvers:
            options = (STRICT if strict else OPTIONS) | (WARM if warm else {})
            settings: dict[str, Any] = {
                "print_time": False,
                "show_eval_warnings": False,
                "calc_lam_p": False,
                "ipopt": options,
            }
            self.solvers[strict, warm] = casadi.nlpsol("opf", "ipopt", self.problem, settings)
        return self.solvers[strict, warm]

    def solve(self, batch: Batch, answers: Answers, start: Point | None) -> None:
        """Solve a batch of one. If the checker rejects what Ipopt accepts, go on from there at tighter tolerances."""
        scenario = batch.row(0)
        problem = self._bounds(scenario)
        guess = self._flat_start(scenario) if start is None else self._warm_start(start)
        answers.clear()
        answers.engine[0], answers.time[0] = ENGINES.index("ipopt"), 0.0
        for strict in (False, True):
            solver = self.solver(strict, "lam_g0" in guess)
            began = time.perf_counter()
            result = solver(**problem, **guess)
            stats = solver.stats()
            answers.time[0] += time.perf_counter() - began
            answers.iterations[0] += stats["iter_count"]
            if stats["return_status"] == "NonIpopt_Exception_Thrown":  # how CasADi reports Ctrl-C
                raise KeyboardInterrupt
            if stats["return_status"] == "Infeasible_Problem_Detected":
                answers.status[0] = Status.INFEASIBLE
            if not stats["success"]:
                return
            point, flow = self._point(result, scenario), np.empty(answers.flow.shape)
            verdict = check(self.network, batch, point, flow)
            if verdict.optimal[0]:
                answers.point.put(slice(None), point)
                answers.flow[:], answers.shed[:], answers.imbalance[:] = flow, 0, 0
                answers.status[0], answers.cost[:], answers.violation[:] = Status.OPTIMAL, *verdict[:2]
                return
            guess = {"x0": result["x"], "lam_x0": result["lam_x"], "lam_g0": result["lam_g"]}

    def _bounds(self, scenario: Batch) -> dict[str, Array]:
        network, on = self.network, scenario.branch_on
        live = scenario.reference >= 0
        held = ~live | (scenario.reference == np.arange(network.n_bus))
        va_room, balance_room = np.where(held, 0, np.inf), np.tile(np.where(live, 0, np.inf), 2)
        rating = np.where(np.tile(on, 2)[self.rated], ~self.is_current * self.rating**2, np.inf)
        angle_min = np.where(on, network.angle_min, -np.inf)[self.angled]
        angle_max = np.where(on, network.angle_max, np.inf)[self.angled]
        no_floor = np.full(len(rating), -np.inf), np.full(len(scenario.capability_limit), -np.inf)
        return {
            "p": np.concatenate([scenario.load, scenario.cost.T.ravel(), on if self.switching else []]),
            "lbx": np.concatenate([network.va_reference - va_room, np.where(live, network.vm_min, 1), scenario.lower]),
            "ubx": np.concatenate([network.va_reference + va_room, np.where(live, network.vm_max, 1), scenario.upper]),
            "lbg": np.concatenate([-balance_room, no_floor[0], angle_min, no_floor[1]]),
            "ubg": np.concatenate([balance_room, rating, angle_max, scenario.capability_limit]),
        }

    def _flat_start(self, scenario: Batch) -> dict[str, Array]:
        boxed = np.isfinite(scenario.lower) & np.isfinite(scenario.upper)
        middle = (np.where(boxed, scenario.lower, 0) + np.where(boxed, scenario.upper, 0)) / 2
        va = self.network.va_reference[scenario.reference]
        return {"x0": np.concatenate([va, np.ones(self.network.n_bus), middle])}

    def _warm_start(self, start: Point) -> dict[str, Array]:
        va, vm, injection, price, vm_dual, rating_dual, angle_dual, curve_dual = (values[0] for values in start)
        guess = {"x0": np.nan_to_num(np.concatenate([va, np.nan_to_num(vm, nan=1), injection]))}
        if np.isnan(price).all():
            return guess
        of_ratings = rating_dual[self.rated] / (2 * self.rating)
        return guess | {
            "lam_x0": np.nan_to_num(np.concatenate([0 * va, vm_dual, 0 * injection])),
            "lam_g0": np.nan_to_num(np.concatenate([price, of_ratings, angle_dual[self.angled], curve_dual])),
        }

    def _point(self, result: dict[str, Any], scenario: Batch) -> Point:
        network, n_bus = self.network, self.network.n_bus
        va, vm, injection = np.split(result["x"].full().ravel(), [n_bus, 2 * n_bus])
        sizes = np.cumsum([2 * n_bus, len(self.rated), len(self.angled)])
        price, of_ratings, of_angles, curve_dual = np.split(result["lam_g"].full().ravel(), sizes)
        rating_dual, angle_dual = np.zeros(2 * network.n_branch), np.zeros(network.n_branch)
        # From the dual of the squared limit to that of the limit itself.
        allowed = np.where(self.is_current, vm[network.ends.ravel()[self.rated]] ** 2, 1)
        squared = result["g"].full().ravel()[sizes[0] : sizes[1]] + self.is_current * self.rating**2 * allowed
        rating_dual[self.rated] = np.maximum(of_ratings, 0) * 2 * np.sqrt(np.maximum(squared, 0) * allowed)
        angle_dual[self.angled] = of_angles
        vm_dual = result["lam_x"].full().ravel()[n_bus : 2 * n_bus]
        fields = (va, vm, injection, price, vm_dual, rating_dual, angle_dual, curve_dual)
        return Point(*(values[None] for values in fields))


def _pick(vector: casadi.SX, rows: Array) -> casadi.SX:
    return vector[rows.tolist(), 0] if len(rows) else casadi.SX(0, 1)


def _times(matrix: sparse.csr_array, vector: casadi.SX) -> casadi.SX:
    return casadi.densify(casadi.DM(sparse.csc_matrix(matrix)) @ vector)
