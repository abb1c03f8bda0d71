"""A CVXPY problem compiled to sparse maps from its parameters to Clarabel's data.

    minimise x'Px/2 + q'x + offset  subject to  b - Ax in a product of cones

CVXPY spends longer on applying parameters and unpacking than Clarabel on a small solve. A `Program` does both with
a few sparse products and is never written to, so that threads can share it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.answers import Status
from opfnet.grid.case import Array

Values = dict[str, Array]


class Outcome(NamedTuple):
    """What a solver found. `status` is APPROXIMATE for any solution; without one the rest is empty."""

    status: Status
    iterations: int
    outputs: Values
    duals: Values  #: by constraint; of a cone, the dual of its radius
    bound: float = np.nan  #: a value that the objective cannot go below


class _Map(NamedTuple):
    """A sparse matrix in column order whose entries are `entries @ parameters`."""

    rows: Array
    columns: Array
    entries: sparse.csr_array

    @classmethod
    def of(cls, tensor: Any, height: int) -> _Map:
        """From CVXPY's tensor, which has a row for every position of the matrix, zeros included."""
        tensor = sparse.coo_array(tensor)
        present = tensor.data != 0
        positions, entry = np.unique(tensor.row[present].astype(np.int64), return_inverse=True)
        shape = len(positions), tensor.shape[1]
        entries = sparse.csr_array((tensor.data[present], (entry, tensor.col[present])), shape=shape)
        return cls(positions % height, positions // height, entries)

    def where(self, mask: Array) -> _Map:
        return _Map(self.rows[mask], self.columns[mask], self.entries[mask])

    def at(self, parameters: Array, shape: tuple[int, int]) -> sparse.csc_array:
        starts = np.searchsorted(self.columns, np.arange(shape[1] + 1))
        return sparse.csc_array((self.entries @ parameters, self.rows, starts), shape=shape)


class Program:
    """`outputs` are affine expressions to evaluate at the solution. They ride along as rows that no solver sees."""

    def __init__(
        self,
        objective: cp.Expression,
        constraints: Mapping[str, cp.Constraint],
        outputs: Mapping[str, cp.Expression],
        parameters: Mapping[str, cp.Parameter],
    ) -> None:
        riders = {name: cp.NonNeg(expression) for name, expression in outputs.items()}
        problem = cp.Problem(cp.Minimize(objective), [*constraints.values(), *riders.values()])
        compiled = problem.get_problem_data(cp.CLARABEL, enforce_dpp=True, canon_backend="COO")[0]["param_prob"]
        self.shape = height, width = compiled.constr_size, compiled.x.size
        self.n_parameter = compiled.total_param_size + 1
        column = compiled.param_id_to_col
        self.slots = {name: column[p.id] for name, p in parameters.items() if p.id in column}

        rows = _Map.of(compiled.A, height)
        self.minus_a, self.b = rows.where(rows.columns < width), rows.where(rows.columns == width)
        self.q = sparse.csr_array(compiled.q)
        self.p = _Map.of(sparse.coo_array((1, self.n_parameter)) if compiled.P is None else compiled.P, width)
        self.p = self.p.where(self.p.rows <= self.p.columns)

        ends = np.cumsum([constraint.size for constraint in compiled.constraints])
        spans = {c.id: np.arange(end - c.size, end) for c, end in zip(compiled.constraints, ends, strict=True)}
        #: The rows of each constraint, as (members, rows of a member): one row, or those of a cone.
        self.members = {
            name: spans[c.id].reshape(c.num_cones() if isinstance(c, cp.SOC) else c.size, -1)
            for name, c in constraints.items()
            if not isinstance(c, cp.PSD)
        }
        self.outputs = {name: spans[rider.id] for name, rider in riders.items()}
        self.real = np.ones(height, bool)
        self.real[np.concatenate(list(self.outputs.values()))] = False

        dims = compiled.cone_dims
        self.n_zero, self.n_linear = dims.zero, dims.zero + dims.nonneg
        self.soc_sizes = np.array(dims.soc, int)
        self.soc_starts = self.n_linear + np.cumsum(self.soc_sizes) - self.soc_sizes
        self.soc = {size: clarabel.SecondOrderConeT(size) for size in set(dims.soc)}
        self.psd = [clarabel.PSDTriangleConeT(size) for size in dims.psd]

    def solve(self, values: Values, idle: Values, attempts: tuple[dict[str, Any], ...]) -> Outcome:
        """Solve with the first of the settings `attempts` that gives a verdict.

        `idle` marks members of inequalities that should not bind. They are left out, and put back if the solution
        breaks any, so they change the time and not the answer.
        """
        parameters = np.ones(self.n_parameter)
        for name, start in self.slots.items():
            parameters[start : start + np.size(values[name])] = values[name]
        minus_a, b = self.minus_a.at(parameters, self.shape), np.zeros(self.shape[0])
        b[self.b.rows] = self.b.entries @ parameters
        p, linear = self.p.at(parameters, (self.shape[1],) * 2), self.q @ parameters
        q, offset = linear[:-1], linear[-1]

        used, iterations = self.real.copy(), 0
        waiting = [self.members[name][mask] for name, mask in idle.items() if name in self.members]
        for rows in waiting:
            used[rows] = False
        for settings in attempts:
            while True:
                found = self._call(p, q, minus_a, b, used, settings)
                iterations += found.iterations
                verdict = str(found.status).removeprefix("Almost")
                if verdict != "Solved":
                    break
                x, z = np.array(found.x), np.zeros(len(b))
                slack, z[used] = b + minus_a @ x, found.z
                if not _restore(used, waiting, slack):
                    outputs = {name: slack[rows] for name, rows in self.outputs.items()}
                    duals = {name: z[rows[:, 0]] for name, rows in self.members.items()}
                    bound = offset + _dual_bound(p, q, minus_a, b, x, z)
                    return Outcome(Status.APPROXIMATE, iterations, outputs, duals, bound)
            if str(found.status) == "PrimalInfeasible" or (verdict == "PrimalInfeasible" and settings is attempts[-1]):
                return Outcome(Status.INFEASIBLE, iterations, {}, {})
            used = self.real.copy()
        return Outcome(Status.FAILED, iterations, {}, {})

    def _call(
        self, p: sparse.csc_array, q: Array, minus_a: sparse.csc_array, b: Array, used: Array, options: dict[str, Any]
    ) -> Any:
        kept = used[minus_a.indices] & (minus_a.data != 0)
        starts = np.r_[0, np.cumsum(kept)][minus_a.indptr]
        rows = (np.cumsum(used) - 1)[minus_a.indices[kept]]
        a = sparse.csc_array((-minus_a.data[kept], rows, starts), shape=(used.sum(), len(q)))
        cones = [
            clarabel.ZeroConeT(int(used[: self.n_zero].sum())),
            clarabel.NonnegativeConeT(int(used[self.n_zero : self.n_linear].sum())),
            *(self.soc[size] for size in self.soc_sizes[used[self.soc_starts]].tolist()),
            *self.psd,
        ]
        settings = clarabel.DefaultSettings()
        for name, value in (
            {"verbose": False, "max_threads": 1, "chordal_decomposition_enable": False} | options
        ).items():
            setattr(settings, name, value)
        return clarabel.DefaultSolver(p, q.tolist(), a, b[used].tolist(), cones, settings).solve()


def _restore(used: Array, waiting: list[Array], slack: Array) -> bool:
    """If a member that was left out is broken, mark it as used, and with it those that have come close."""
    needs = [np.linalg.norm(slack[rows[:, 1:]], axis=1) for rows in waiting]
    if not any(
        (~used[rows[:, 0]] & (need > slack[rows[:, 0]])).any() for rows, need in zip(waiting, needs, strict=True)
    ):
        return False
    for rows, need in zip(waiting, needs, strict=True):
        used[rows[need > 0.9 * slack[rows[:, 0]]]] = True
    return True


def _dual_bound(p: sparse.csc_array, q: Array, minus_a: sparse.csc_array, b: Array, x: Array, z: Array) -> float:
    """The Lagrangian at x, less the most that its remaining gradient can gain within 1 + |x| of each variable."""
    curvature = p @ x + x @ p - p.diagonal() * x
    gradient = curvature + q - z @ minus_a
    return float(gradient @ x - curvature @ x / 2 - b @ z - np.abs(gradient) @ (1 + np.abs(x)))
