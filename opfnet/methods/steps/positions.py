"""The settings that controls can take, counted in steps from the lower end of each range."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse

WHOLE = 1e-3  #: of a step; files round their ranges and steps


class Steps(NamedTuple):
    """Of those controls that have steps."""

    column: Array  #: (n_stepped,) in a setting
    origin: Array  #: the setting at position 0
    size: Array  #: of a step
    last: Array  #: the highest position

    def positions(self, setting: Array) -> Array:
        """(n, n_stepped), with fractions."""
        return np.clip((setting[:, self.column] - self.origin) / self.size, 0, self.last)

    def settings(self, positions: Array) -> Array:
        return self.origin + self.size * positions

    def within(self, batch: Batch, lowest: Array, highest: Array) -> Batch:
        """The batch with the stepped controls between those positions, a row for each scenario."""
        lower, upper = (
            np.array(np.broadcast_to(ends, (batch.n, ends.shape[1])), order="C")
            for ends in (batch.setting_lower, batch.setting_upper)
        )
        lower[:, self.column], upper[:, self.column] = self.settings(lowest), self.settings(highest)
        return batch._replace(setting_lower=lower, setting_upper=upper)


def steps_of(case: Case) -> Steps:
    return case.built(_steps)


def _steps(case: Case) -> Steps:
    """A bank that stands between two steps has none."""
    controls, branches = network_of(case).controls, case.branches
    for name in ("tap", "shift") if len(controls) else ():
        is_endless = np.isinf(getattr(branches, f"{name}_min")) & (getattr(branches, f"{name}_step") > 0)
        refuse(branches, is_endless & (f"{name}s" in case.controls), "a range to count steps in", f"{name}_min")
    size = np.r_[
        branches.tap_step[controls.branch],
        np.radians(branches.shift_step[controls.branch]),
        case.shunts.position[controls.bank] % 1 == 0,
    ]
    column = np.flatnonzero((size > 0) & (controls.upper > controls.lower))
    origin, span = controls.lower[column], (controls.upper - controls.lower)[column]
    last = np.floor(span / size[column] + WHOLE)
    return Steps(column, origin, np.minimum(size[column], span / np.maximum(last, 1e-9)), last)
