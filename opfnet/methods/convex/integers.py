"""Mixed-integer problems, solved by SCIP.

SCIP meets cones only through cuts, and so is slow to find its first solution. A dive with Clarabel gives it one,
along with the cuts that are tight on the way.
"""

from __future__ import annotations

import time
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Status
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError

#: Ipopt, restarts and bound tightening would take most of SCIP's time, and find little in a convex problem.
SETTINGS = {
    "nlp/disable": True,
    "separating/aggregation/freq": -1,
    "presolving/maxrestarts": 0,
    "propagating/obbt/freq": -1,
}
WHOLE = 1e-5
DIVE_STEPS = 20  #: each fixes at least one in this many of the integers


class Choice(NamedTuple):
    """What the search found. `status` is APPROXIMATE for any solution."""

    status: Status
    integers: dict[cp.Variable, Array]
    bound: float  #: a value that the objective cannot go below
    timed_out: bool


class _Conic(NamedTuple):
    """Minimise c'x + offset, with b - Ax in the cones and x within its bounds."""

    c: Array
    offset: float
    a: sparse.csr_array
    b: Array
    dims: Any
    lower: Array
    upper: Array
    whole: Array  #: which of x are integers

    @classmethod
    def of(cls, data: dict[str, Any], offset: float) -> _Conic:
        columns = np.arange(len(data["c"]))
        binary, integer = (np.isin(columns, list(data[name])) for name in ("bool_vars_idx", "int_vars_idx"))
        lower, upper = np.where(binary, 0, -np.inf), np.where(binary, 1, np.inf)
        lower = lower if data.get("lower_bounds") is None else np.maximum(lower, data["lower_bounds"])
        upper = upper if data.get("upper_bounds") is None else np.minimum(upper, data["upper_bounds"])
        return cls(
            data["c"], offset, sparse.csr_array(data["A"]), data["b"], data["dims"], lower, upper, binary | integer
        )

    def relaxed(self, fixed: Array) -> tuple[Array, Array] | None:
        """x and the duals of the rows, with x free to take fractions where `fixed` is NaN."""
        unit, held, dims = sparse.eye_array(len(self.c), format="csr"), ~np.isnan(fixed), self.dims
        floored, capped = np.isfinite(self.lower) & ~held, np.isfinite(self.upper) & ~held
        a = sparse.vstack([self.a, unit[held], -unit[floored], unit[capped]], format="csc")
        b = np.r_[self.b, fixed[held], -self.lower[floored], self.upper[capped]]
        cones = [
            clarabel.ZeroConeT(dims.zero),
            clarabel.NonnegativeConeT(dims.nonneg),
            *map(clarabel.SecondOrderConeT, dims.soc),
            clarabel.ZeroConeT(int(held.sum())),
            clarabel.NonnegativeConeT(int(floored.sum() + capped.sum())),
        ]
        settings = clarabel.DefaultSettings()
        settings.verbose, settings.max_threads = False, 1
        found = clarabel.DefaultSolver(sparse.csc_array(unit.shape), self.c, a, b, cones, settings).solve()
        solved = str(found.status) in ("Solved", "AlmostSolved")
        return (np.array(found.x), np.array(found.z)[: len(self.b)]) if solved else None


def is_integer(variable: cp.Variable) -> bool:
    return bool(variable.attributes["boolean"] or variable.attributes["integer"])


def require_scip() -> None:
    if find_spec("pyscipopt") is None:
        raise InputError("integer variables need the solver SCIP: pip install 'opfnet[discrete]'")


def choose_integers(problem: cp.Problem, deadline: float, gap: float) -> Choice:
    """Search until the relative `gap` is closed, or `time.perf_counter` reaches the deadline."""
    require_scip()
    try:
        data, chain, inverse = problem.get_problem_data(cp.SCIP, ignore_dpp=True)
    except cp.SolverError as error:
        raise InputError("with integers, expected linear, quadratic and second-order cone terms only") from error
    conic = _Conic.of(data, float(inverse[-1]["offset"]))
    best, duals = _dive(conic, deadline)
    scip, x = _build(conic, best, duals)
    seconds = float(np.clip(deadline - time.perf_counter(), 0, scip.infinity()))
    scip.setParams(SETTINGS | {"limits/time": seconds, "limits/gap": gap})
    scip.optimizeNogil()
    verdict = scip.getStatus()
    if verdict == "userinterrupt":  # SCIP takes Ctrl-C for itself
        raise KeyboardInterrupt
    if scip.getNSols() and (best is None or scip.getObjVal() < conic.c @ best + conic.offset):
        best = np.array([scip.getVal(entry) for entry in x])
    if best is None or verdict in ("unbounded", "inforunbd"):
        status = Status.INFEASIBLE if verdict == "infeasible" else Status.FAILED
        return Choice(status, {}, np.nan, verdict == "timelimit")
    found = {"status": cp.OPTIMAL, "value": 0.0, "primal": np.where(conic.whole, best.round() + 0, best)}
    problem.unpack_results(found | {"solve_time": 0.0, "num_iters": 0}, chain, inverse)
    integers = {variable: np.array(variable.value) for variable in problem.variables() if is_integer(variable)}
    bound = np.nan if scip.isInfinity(abs(scip.getDualbound())) else scip.getDualbound()
    return Choice(Status.APPROXIMATE, integers, bound, verdict == "timelimit")


def _dive(conic: _Conic, deadline: float) -> tuple[Array | None, list[Array]]:
    """Round a few integers at a time, counts before switches. Return the solution, if any, and the duals on the way."""
    fixed, duals = np.full(len(conic.c), np.nan), []
    is_switch = conic.upper - conic.lower <= 1
    found = conic.relaxed(fixed) if time.perf_counter() < deadline else None
    while found is not None and time.perf_counter() < deadline:
        x, free = found[0], np.flatnonzero(conic.whole & np.isnan(fixed))
        duals.append(found[1])
        if not len(free):
            return x, duals
        off = np.abs(x - x.round())[free]
        if (off < WHOLE).all():
            at = free
        else:
            order = np.lexsort((off, is_switch[free], off < WHOLE))
            at = free[order[: -(-conic.whole.sum() // DIVE_STEPS)]]
        trials = [fixed.copy(), fixed.copy()]
        trials[0][at] = x[at].round()
        trials[1][at] = np.clip(x.round() + np.sign(x - x.round()), conic.lower, conic.upper)[at]
        solved = [(trial, found) for trial in trials[: 1 if at is free else 2] if (found := conic.relaxed(trial))]
        fixed, found = min(solved, key=lambda pair: conic.c @ pair[1][0], default=(fixed, None))
    return None, duals


def _build(conic: _Conic, start: Array | None, duals: list[Array]) -> tuple[Any, list[Any]]:
    """SCIP's model and its x. CVXPY's own interface to SCIP reads all of A again for each cone."""
    from pyscipopt import Model, quicksum

    scip, a, dims = Model(), conic.a, conic.dims
    scip.hideOutput()
    scip.addObjoffset(conic.offset)
    columns = zip(conic.whole, conic.lower, conic.upper, conic.c, strict=True)
    x = [scip.addVar(vtype="I" if whole else "C", lb=low, ub=high, obj=cost) for whole, low, high, cost in columns]
    slacks = (
        b - quicksum(value * x[k] for k, value in zip(a.indices[first:end], a.data[first:end].tolist(), strict=True))
        for b, first, end in zip(conic.b.tolist(), a.indptr[:-1], a.indptr[1:], strict=True)
    )
    linear = dims.zero + dims.nonneg
    for row, slack in enumerate(islice(slacks, linear)):
        scip.addCons(slack == 0 if row < dims.zero else slack >= 0)
    entries: list[Any] = []
    for size in dims.soc:
        radius, *terms = cone = [scip.addVar(lb=None if k else 0) for k in range(size)]
        for entry, slack in zip(cone, islice(slacks, size), strict=True):
            scip.addCons(entry == slack)
        scip.addCons(quicksum(term * term for term in terms) <= radius * radius)
        for dual in duals[:1] + duals[1:][-1:]:
            side = dual[linear + len(entries) + 1 :][: size - 1]
            if (length := np.linalg.norm(side)) > WHOLE:
                scip.addCons(radius + quicksum(w * term for w, term in zip(side / length, terms, strict=True)) >= 0)
        entries += cone
    if start is not None:
        solution = scip.createSol()
        for variable, value in zip(x + entries, np.r_[start, (conic.b - a @ start)[linear:]], strict=True):
            scip.setSolVal(solution, variable, value)
        scip.addSol(solution)
    return scip, x
