"""Between users' units and the numbers near 0 and 1 that networks learn best."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES, nominal
from opfnet.grid.tables import Array
from opfnet.nn.per_unit import STATE, Values
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.support.errors import InputError, require_options

VALUES_IN_A_SAMPLE = 2_000_000
FAR = 1e6  #: stands in for an infinite limit


class Scaling(torch.nn.Module):
    """The mean and the spread of each column in a Dataset or a Solution. They are saved with the weights.

    For a Case they are its own values and its optimum, with a spread of a tenth of their typical size.
    """

    def __init__(self, source: Any) -> None:
        super().__init__()
        if not isinstance(source, Case | Solution) and not hasattr(source, "in_parts"):
            raise InputError(f"Scaling: expected a Dataset, a Solution or a Case, got {type(source).__name__}")
        case = source if isinstance(source, Case) else source.case
        columns = _columns(solve(case) if source is case else source)
        for name, table in (QUANTITIES | STATE).items():
            usual = nominal(case, name) if name in QUANTITIES else np.full(len(getattr(case, table)), name == "vm")
            values = np.ma.masked_invalid(np.clip(np.atleast_2d(columns.get(name, usual)).astype(float), -FAR, FAR))
            mean = np.where(values.count(axis=0), np.ma.filled(values.mean(axis=0), 0), usual)
            deviation = np.ma.filled(values.std(axis=0), 0)
            for part, each in (("mean", mean), ("spread", _spread(name, mean, deviation))):
                self.register_buffer(f"{name}_{part}", torch.tensor(each, dtype=torch.float32))

    def encode(self, values: Mapping[str, Tensor]) -> Values:
        """The quantities of scenarios and of states among `values`, standardised. A dead bus gets 0."""
        known = {name: each for name, each in values.items() if name in QUANTITIES or name in STATE}
        finite = {name: (1.0 * each).clamp(-FAR, FAR) for name, each in known.items()}
        return {name: ((each - self._of(name)[0]) / self._of(name)[1]).nan_to_num() for name, each in finite.items()}

    def decode(self, **values: Tensor) -> Values:
        """The inverse, for such keywords as `vm`, `va`, `pg` and `qg`."""
        require_options("decode", values, QUANTITIES | STATE)
        return {name: self._of(name)[0] + self._of(name)[1] * each for name, each in values.items()}

    def _of(self, name: str) -> tuple[Tensor, Tensor]:
        return self.get_buffer(f"{name}_mean"), self.get_buffer(f"{name}_spread")


def _columns(source: Any) -> dict[str, Array]:
    if not isinstance(source, Solution):
        return source.read(rows=slice(VALUES_IN_A_SAMPLE // source.case.n_bus + 1), names=[*QUANTITIES, *STATE])
    given = {} if source.scenarios is None else source.scenarios.given()
    return given | {name: getattr(source, name) for name in STATE}


def _spread(name: str, mean: Array, deviation: Array) -> Array:
    """No column's is far below what is typical of its quantity, so that noise stays small."""
    if name.endswith("_on") or not len(mean):
        return np.ones(len(mean))
    if (varied := deviation > 1e-6 * (1 + np.abs(mean))).any():
        return np.maximum(deviation, 0.5 * np.sqrt(np.mean(deviation[varied] ** 2)))
    sizes = np.abs(mean[(mean != 0) & (np.abs(mean) < FAR)])
    return np.full(len(mean), 0.01 if name.startswith("vm") else 0.1 * sizes.mean() if len(sizes) else 1.0)
