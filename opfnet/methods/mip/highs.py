"""Solving a `Mip` with HiGHS, on one thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from opfnet.grid.tables import Array
from opfnet.methods.mip.builder import Mip
from opfnet.support.errors import extra
from opfnet.support.parallel import checkpoint, uninterrupted


class Answer(NamedTuple):
    x: Array | None  #: None if no solution was found
    objective: float
    bound: float

    @property
    def solution(self) -> Array:
        """Of a model that is known to have one."""
        if self.x is None:
            raise RuntimeError("HiGHS found no solution of a model that has one")
        return self.x


class Highs:
    """A loaded model. `advance` is called now and then while a MIP is solved."""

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
        for name, value in {"output_flag": False, "threads": 1, **(options or {})}.items():
            self._solver.setOptionValue(name, value)
        sizes = (*matrix.shape[::-1], matrix.nnz, int(self._library.MatrixFormat.kRowwise), 1, mip.offset)
        vectors = mip.cost, mip.lower, mip.upper, mip.row_lower, mip.row_upper
        integer = (mip.integer & (not relaxed)).astype(np.int32)
        self._solver.passModel(*sizes, *vectors, matrix.indptr, matrix.indices, matrix.data, integer)
        self._advance = advance

    def restrict(self, columns: Array, lower: Array, upper: Array) -> None:
        self._solver.changeColsBounds(len(columns), columns.astype(np.int32), lower, upper)

    def add_rows(self, matrix: sparse.csr_array, lower: Array, upper: Array) -> Array:
        """Return their positions. The next solve of an LP goes on from the last basis."""
        first = self._solver.getNumRow()
        self._solver.addRows(len(lower), lower, upper, matrix.nnz, matrix.indptr[:-1], matrix.indices, matrix.data)
        return first + np.arange(len(lower), dtype=np.int32)

    def release(self, rows: Array) -> None:
        """These rows no longer limit anything."""
        self._solver.changeRowsBounds(len(rows), rows, np.full(len(rows), -np.inf), np.full(len(rows), np.inf))

    def start_from(self, columns: Array, values: Array) -> None:
        """HiGHS completes the other variables."""
        self._solver.setSolution(len(columns), columns.astype(np.int32), values.astype(float))

    def solve(self, until: float = np.inf) -> Answer:
        """A MIP with a solution ends once `time.thread_time` reaches `until`, which others' work does not hasten."""

        def look_up(event: Any) -> None:
            checkpoint()
            self._advance(1)
            is_late = time.thread_time() > until and event.data_out.mip_primal_bound < np.inf
            event.interrupt(bool(interrupts) or is_late)

        checkpoint()
        with uninterrupted() as interrupts:
            self._solver.cbMipInterrupt.subscribe(look_up)
            # HiGHS refuses to run where the calling thread last used it with another number of threads.
            self._solver.resetGlobalScheduler(True)
            status = self._solver.run()
            self._solver.resetGlobalScheduler(True)
            self._solver.cbMipInterrupt.clear()
        checkpoint()
        if status == self._library.HighsStatus.kError:
            raise RuntimeError(f"HiGHS failed with the status {self._solver.getModelStatus().name}")
        info, optimal = self._solver.getInfo(), self._solver.getModelStatus() == self._library.HighsModelStatus.kOptimal
        if not optimal and (self._relaxed or info.primal_solution_status != self._library.kSolutionStatusFeasible):
            return Answer(None, np.inf, -np.inf)
        objective = info.objective_function_value
        x = np.array(self._solver.getSolution().col_value)
        return Answer(x, objective, objective if self._relaxed else info.mip_dual_bound)
