"""Solving a `Mip` with HiGHS, on one thread."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from opfnet.discrete.commitment.mip import Mip
from opfnet.errors import extra
from opfnet.grid.case import Array
from opfnet.parallel import checkpoint


class Answer(NamedTuple):
    x: Array | None  #: None if no solution was found
    objective: float
    bound: float


class Highs:
    """A loaded model. A relaxed one can be solved again from its last basis after its bounds have changed."""

    def __init__(
        self,
        mip: Mip,
        *,
        relaxed: bool = False,
        options: Mapping[str, Any] | None = None,
        advance: Callable[[int], object] = lambda steps: None,
    ) -> None:
        self._library = extra("highspy", "Unit commitment", "discrete")
        self._solver, self._relaxed, matrix = self._library.Highs(), relaxed, mip.matrix
        self.configure(output_flag=False, threads=1, **(options or {}))
        sizes = (*matrix.shape[::-1], matrix.nnz, int(self._library.MatrixFormat.kRowwise), 1, mip.offset)
        vectors = mip.cost, mip.lower, mip.upper, mip.row_lower, mip.row_upper
        integer = (mip.integer & (not relaxed)).astype(np.int32)
        self._solver.passModel(*sizes, *vectors, matrix.indptr, matrix.indices, matrix.data, integer)
        if not relaxed:  # Python sees Ctrl-C only while it runs
            self._solver.cbMipInterrupt.subscribe(lambda event: checkpoint())
            self._solver.cbMipInterrupt.subscribe(lambda event: advance(1))

    def configure(self, **options: Any) -> None:
        for name, value in options.items():
            self._solver.setOptionValue(name, value)

    def restrict(self, columns: Array, lower: Array, upper: Array) -> None:
        self._solver.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)

    def start_from(self, columns: Array, values: Array) -> None:
        """HiGHS completes the other variables."""
        self._solver.setSolution(len(columns), columns.astype(np.int32), values.astype(float))

    def solve(self) -> Answer:
        checkpoint()
        self._solver.run()
        info, optimal = self._solver.getInfo(), self._solver.getModelStatus() == self._library.HighsModelStatus.kOptimal
        if not optimal and (self._relaxed or info.primal_solution_status != self._library.kSolutionStatusFeasible):
            return Answer(None, np.inf, -np.inf)
        objective = info.objective_function_value
        x = np.array(self._solver.getSolution().col_value)
        return Answer(x, objective, objective if self._relaxed else info.mip_dual_bound)
