"""Solving a compiled model with Clarabel or our own semidefinite solver, without CVXPY's overhead for each solve."""

from __future__ import annotations

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Status
from opfnet.grid.tables import Array
from opfnet.methods.convex import hermitian
from opfnet.methods.convex.compiler import ConeData, Cones, compile_problem
from opfnet.support.parallel import checkpoint

Values = dict[str, Array]

#: Threads are the caller's to spend, and the semidefinite model comes decomposed.
SETTINGS = {"verbose": False, "max_threads": 1, "chordal_decomposition_enable": False}
LONG = 30_000  #: entries of A from which a solve may last long enough to be interrupted
CLOSE = 0.9  #: share of its radius from which a cone comes back along with a broken one


class Outcome(NamedTuple):
    """What a solver found. `status` is APPROXIMATE for any solution; without one the rest is empty."""

    status: Status
    iterations: int
    outputs: Values
    duals: Values  #: by constraint; of a cone, the dual of its radius
    bound: float = np.nan  #: a value that the objective cannot go below
    engine: str | None = None  #: which solver gave it, where a program has a choice


class Program:
    """A problem that is compiled once and never written to, so that threads can share it."""

    def __init__(
        self, objective: cp.Expression, constraints: Mapping[str, cp.Constraint], outputs: Mapping[str, cp.Expression]
    ) -> None:
        self.compiled = compiled = compile_problem(objective, constraints, outputs)
        affine, (height, width), dims = compiled.affine, compiled.shape, compiled.dims
        in_a = (affine.rows < height) & (affine.columns < width)
        self.minus_a, self.border = affine.where(in_a), affine.where(~in_a)
        #: The rows of each constraint, as (members, rows of a member): one row, or those of a cone.
        self.members = {
            name: compiled.spans[name].reshape(c.num_cones() if isinstance(c, cp.SOC) else c.size, -1)
            for name, c in constraints.items()
            if name in compiled.spans
        }
        self.outputs = {name: compiled.spans[name] for name in outputs}
        self.soc_sizes = np.array(dims.soc, int)
        self.soc_starts = dims.zero + dims.nonneg + np.cumsum(self.soc_sizes) - self.soc_sizes
        self.soc = {size: clarabel.SecondOrderConeT(size) for size in set(dims.soc)}

    def solve(
        self, values: Values, idle: Values, attempts: tuple[dict[str, Any], ...], solver: str = "clarabel"
    ) -> Outcome:
        """Solve with the first of the settings `attempts` that gives a verdict.

        With `solver` "block", our own solver has the first attempt at a program with semidefinite blocks.
        `idle` marks members of inequalities that should not bind. They are left out, and put back if the solution
        breaks any, so they change the time and not the answer. The last attempt has them all.
        """
        data, used, iterations = self._data(values), self.compiled.real.copy(), 0
        waiting = [self.members[name][mask] for name, mask in idle.items() if name in self.members]
        for rows in waiting:
            used[rows] = False
        own: list[tuple[str, dict[str, Any]]] = [("block", {})] if solver == "block" and self.compiled.dims.psd else []
        for engine, settings in own + [("clarabel", settings) for settings in attempts]:
            if last := settings is attempts[-1]:
                used |= self.compiled.real
            while True:
                part = self._part(data, used)
                found = hermitian.solve(*part) if engine == "block" else self._call(*part, settings)
                iterations, verdict = iterations + found.iterations, str(found.status)
                if verdict not in ("Solved", "AlmostSolved"):
                    break
                x, z = np.array(found.x), np.zeros(len(used))
                slack, z[used] = data.b + data.minus_a @ x, found.z
                if not _restore(used, waiting, slack):
                    outputs = {name: slack[rows] for name, rows in self.outputs.items()}
                    duals = {name: z[rows[:, 0]] for name, rows in self.members.items()}
                    return Outcome(Status.APPROXIMATE, iterations, outputs, duals, data.dual_bound(x, z), engine)
            if verdict == "PrimalInfeasible" or (verdict == "AlmostPrimalInfeasible" and last):
                return Outcome(Status.INFEASIBLE, iterations, {}, {}, engine=engine)
        return Outcome(Status.FAILED, iterations, {}, {}, engine="clarabel")

    def _data(self, values: Values) -> ConeData:
        compiled, border, (height, width) = self.compiled, self.border, self.compiled.shape
        parameters = np.ones(border.entries.shape[1])
        for name, slot in compiled.slots.items():
            parameters[slot] = values[name]
        q, b, entries, in_q = np.zeros(width + 1), np.zeros(height), border.entries @ parameters, border.rows == height
        q[border.columns[in_q]], b[border.rows[~in_q]] = entries[in_q], entries[~in_q]
        p, minus_a = compiled.p.at(parameters, (width, width)), self.minus_a.at(parameters, compiled.shape)
        return ConeData(p, q[:-1], q[-1], minus_a, b)

    def _part(self, data: ConeData, used: Array) -> tuple[ConeData, Cones]:
        """The program of the rows that are `used`."""
        minus_a, dims = data.minus_a, self.compiled.dims
        kept = used[minus_a.indices] & (minus_a.data != 0)
        starts = np.r_[0, np.cumsum(kept)][minus_a.indptr]
        rows = (np.cumsum(used) - 1)[minus_a.indices[kept]]
        minus_a = sparse.csc_array((minus_a.data[kept], rows, starts), shape=(used.sum(), len(data.q)))
        zero, nonneg = int(used[: dims.zero].sum()), int(used[dims.zero : dims.zero + dims.nonneg].sum())
        cones = Cones(zero, nonneg, tuple(self.soc_sizes[used[self.soc_starts]].tolist()), tuple(dims.psd))
        return data._replace(minus_a=minus_a, b=data.b[used]), cones

    def _call(self, data: ConeData, sizes: Cones, options: dict[str, Any]) -> Any:
        """Clarabel's solution. A new solver each time keeps scenarios independent."""
        cones = [
            clarabel.ZeroConeT(sizes.zero),
            clarabel.NonnegativeConeT(sizes.nonneg),
            *(self.soc[size] for size in sizes.soc),
            *map(clarabel.PSDTriangleConeT, sizes.psd),
        ]
        settings = clarabel.DefaultSettings()
        for name, value in (SETTINGS | options).items():
            setattr(settings, name, value)
        solver = clarabel.DefaultSolver(data.p, data.q.tolist(), -data.minus_a, data.b.tolist(), cones, settings)
        return _interruptibly(solver) if data.minus_a.nnz > LONG else solver.solve()


def _interruptibly(solver: Any) -> Any:
    """Clarabel swallows an exception in its callback, so it runs on a thread while this one waits for Ctrl-C."""
    left = False
    solver.set_termination_callback(lambda progress: left)
    with ThreadPoolExecutor(1) as pool:
        solving = pool.submit(solver.solve)
        try:
            while not wait([solving], 0.1).done:
                checkpoint()
        finally:
            left = True
    return solving.result()


def _restore(used: Array, waiting: list[Array], slack: Array) -> bool:
    """If a member that was left out is broken, mark it as used, and with it those that have come close."""
    members = [(rows, np.linalg.norm(slack[rows[:, 1:]], axis=1), slack[rows[:, 0]]) for rows in waiting]
    if not any((~used[rows[:, 0]] & (needed > radius)).any() for rows, needed, radius in members):
        return False
    for rows, needed, radius in members:
        used[rows[needed > CLOSE * radius]] = True
    return True
