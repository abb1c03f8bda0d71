"""A CVXPY problem as sparse maps from its parameters to the data of a cone program:

    minimise x'Px/2 + q'x + offset  subject to  b - Ax in a product of cones

CVXPY's own handling of parameters takes time and memory that grow with the square of their number: 2.5 GB at 2,869
buses. So each parameter, and each product with one, is replaced by a variable that stands in for it. CVXPY compiles
that plain problem, and the stand-ins are substituted back in the matrices.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from opfnet.grid.tables import Array


class Map(NamedTuple):
    """A sparse matrix in column order whose entries are `entries @ parameters`. The last parameter is 1."""

    rows: Array
    columns: Array
    entries: sparse.csr_array

    @classmethod
    def of(cls, left: sparse.csr_array, diagonal: sparse.csr_array, right: sparse.csr_array) -> Map:
        """The map to left @ diag(diagonal @ parameters) @ right."""
        outer = sparse.coo_array(left)
        inner = sparse.coo_array(right[outer.col])
        height = left.shape[0]
        positions, entry = np.unique(outer.row[inner.row] + height * inner.col.astype(np.int64), return_inverse=True)
        terms = outer.data[inner.row] * inner.data, (entry, outer.col[inner.row])
        entries = sparse.csr_array(terms, shape=(len(positions), left.shape[1])) @ diagonal
        return cls(positions % height, positions // height, entries)

    def where(self, mask: Array) -> Map:
        return Map(self.rows[mask], self.columns[mask], self.entries[mask])

    def at(self, parameters: Array, shape: tuple[int, int]) -> sparse.csc_array:
        starts = np.searchsorted(self.columns, np.arange(shape[1] + 1))
        return sparse.csc_array((self.entries @ parameters, self.rows, starts), shape=shape)


class Compiled(NamedTuple):
    affine: Map  #: [[-A, b], [q', offset]]
    p: Map  #: the upper triangle
    shape: tuple[int, int]  #: of A
    slots: dict[str, slice]  #: where each parameter goes, by name
    spans: dict[str, Array]  #: the rows of each constraint and output
    real: Array  #: (rows,) False for outputs, which are rows that no solver should see
    dims: Any  #: the sizes of the cones, as CVXPY gives them


class ConeData(NamedTuple):
    """Minimise x'Px/2 + q'x + offset, with b + minus_a @ x in the cones."""

    p: sparse.csc_array
    q: Array
    offset: float
    minus_a: sparse.csc_array
    b: Array

    def dual_bound(self, x: Array, z: Array) -> float:
        """The Lagrangian at x, less the most that its remaining slope can gain within 1 + |x| of each variable."""
        curvature = self.p @ x + x @ self.p - self.p.diagonal() * x
        slope = curvature + self.q - z @ self.minus_a
        return float(self.offset + slope @ x - curvature @ x / 2 - self.b @ z - np.abs(slope) @ (1 + np.abs(x)))


class Cones(NamedTuple):
    """The rows of a cone program, in order."""

    zero: int
    nonneg: int
    soc: tuple[int, ...]  #: the size of each
    psd: tuple[int, ...]  #: the order of each


class _StandIns:
    """Rewrites expressions in which a parameter multiplies only through `cp.multiply(parameter, expression)`.

    The expression is affine, or a convex term of the objective. A square must be of a linear expression.
    """

    def __init__(self) -> None:
        self.parameters: dict[str, cp.Variable] = {}
        self.products: list[tuple[cp.Variable, Any, Any]] = []  #: the stand-in and its two factors
        self.squares: list[tuple[Any, Any]] = []  #: the weight, and what is squared
        self.epigraphs: list[cp.Constraint] = []
        self._done: dict[int, Any] = {}

    def rewrite(self, node: Any) -> Any:
        if id(node) not in self._done:
            self._done[id(node)] = self._rewritten(node) if node.parameters() else node
        return self._done[id(node)]

    def _rewritten(self, node: Any) -> Any:
        if isinstance(node, cp.Parameter):
            return self.parameters.setdefault(node.name(), cp.Variable(node.shape))
        if not (isinstance(node, cp.multiply) and node.args[0].parameters()):
            return node.copy([self.rewrite(argument) for argument in node.args])
        weight = self.rewrite(node.args[0])
        factor: Any = node.args[1]
        if factor.is_quadratic() and not factor.is_affine():
            self.squares.append((weight, factor.args[0]))
            return cp.Constant(np.zeros(node.shape))
        if not factor.is_affine():
            factor, convex = cp.Variable(node.shape), factor
            self.epigraphs.append(convex <= factor)
        self.products.append((cp.Variable(node.shape), weight, factor))
        return self.products[-1][0]


def compile_problem(
    objective: cp.Expression, constraints: Mapping[str, cp.Constraint], outputs: Mapping[str, cp.Expression]
) -> Compiled:
    """`outputs` are affine expressions whose values at the solution are wanted."""
    stand_ins = _StandIns()
    goal = cp.Minimize(stand_ins.rewrite(objective))
    wanted = {name: cp.NonNeg(output) for name, output in outputs.items()}
    named = {name: stand_ins.rewrite(constraint) for name, constraint in {**constraints, **wanted}.items()}
    factors = [
        cp.NonNeg(cp.hstack(parts))
        for parts in (*zip(*stand_ins.products, strict=True), *zip(*stand_ins.squares, strict=True))
    ]
    problem = cp.Problem(goal, [*named.values(), *stand_ins.epigraphs, *factors])
    data = problem.get_problem_data(cp.CLARABEL, canon_backend="SCIPY")[0]
    stuffed, height = data["param_prob"], len(data["b"])
    ends = np.cumsum([constraint.size for constraint in stuffed.constraints])
    rows = {c.id: np.arange(end - c.size, end) for c, end in zip(stuffed.constraints, ends, strict=True)}
    blocks = [[-data["A"], data["b"][:, None]], [data["c"][None], np.reshape(stuffed.apply_parameters()[1], (1, 1))]]
    matrix = sparse.block_array([[sparse.csr_array(block) for block in row] for row in blocks], format="csr")

    # The columns are those of products, of parameters and of true variables. The last holds the constants.
    one = matrix.shape[1] - 1
    of_products, weights, multiplied, square_weights, squared = (matrix[rows[factor.id]] for factor in factors)
    starts = {name: stuffed.var_id_to_col[variable.id] for name, variable in stand_ins.parameters.items()}
    sizes = [variable.size for variable in stand_ins.parameters.values()]
    known = np.concatenate([*(start + np.arange(n) for start, n in zip(starts.values(), sizes, strict=True)), [one]])
    unknown = np.r_[np.setdiff1d(np.arange(one), np.r_[known, of_products.nonzero()[1]]), one]
    real = np.ones(height + 1, bool)
    real[np.concatenate([rows[factor.id] for factor in factors])] = False
    matrix = sparse.diags_array(real * 1.0) @ matrix
    real[np.concatenate([rows[named[name].id] for name in wanted])] = False

    # Every column is a product too: a variable is 1 times itself, and a parameter is itself times 1.
    unit = sparse.eye_array(one + 1, format="csr")
    columns = sparse.vstack([of_products, unit[unknown], unit[known[:-1]]], format="csr")
    first = sparse.vstack([weights, unit[np.full(len(unknown), one)], unit[known[:-1]]], format="csr")
    second = sparse.vstack([multiplied, unit[unknown], unit[np.full(len(known) - 1, one)]], format="csr")
    p = Map.of(2 * squared[:, unknown[:-1]].T, square_weights[:, known], squared[:, unknown[:-1]])
    return Compiled(
        affine=Map.of(matrix @ columns.T, first[:, known], second[:, unknown]),
        p=p.where(p.rows <= p.columns),
        shape=(height, len(unknown) - 1),
        slots={name: slice(end - n, end) for name, n, end in zip(starts, sizes, np.cumsum(sizes), strict=True)},
        spans={name: rows[constraint.id] for name, constraint in named.items() if not isinstance(constraint, cp.PSD)},
        real=real[:-1],
        dims=data["dims"],
    )
