"""What a solution holds, and how its fields are made from that."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array


def field(compute: Callable[[Any], Array]) -> Any:
    """A field that is converted on first use, and has a scenario axis exactly when scenarios were given."""

    @wraps(compute)
    def value(self: Fields) -> Any:
        values = compute(self)
        if self.scenarios is not None:
            return values
        return values[0] if values.ndim > 1 else values[0].item()

    return cached_property(value)


@dataclass(frozen=True, eq=False, repr=False)
class Fields:
    case: Case
    scenarios: Scenarios | None
    method: str
    answers: Answers  #: the same in per unit, always with a scenario axis

    def __len__(self) -> int:
        return len(self.answers.status)

    @cached_property
    def batch(self) -> Batch:
        """The scenarios in per unit."""
        return make_batch(self.case, self.scenarios)

    def _batch_for(self, *names: str) -> Batch:
        """The case's own, which costs nothing, unless the scenarios set any of these quantities."""
        is_set = self.scenarios is not None and self.scenarios.given().keys() & set(names)
        return self.batch if is_set else make_batch(self.case)

    @property
    def _network(self) -> Network:
        return network_of(self.case)

    @property
    def _solved(self) -> Array:
        return (self.answers.status != Status.FAILED) & (self.answers.status != Status.INFEASIBLE)

    def _by_bus(self, values: Array) -> Array:
        """Spread values from nodes to the buses fused to them, and blank those of dead buses."""
        node, reference = self._network.node, self._batch_for("generator_on", "branch_on").reference
        if reference.min(initial=0) >= 0:
            return values.copy()
        return np.where((reference[:, node] >= 0) & self.case.buses.in_service, values[:, node], np.nan)

    def _priced(self, values: Array) -> Array:
        return np.where(self._solved[:, None], values, np.nan)
