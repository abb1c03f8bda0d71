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
    ends: Array  #: (2, n_stepped) the ends of the range
    size: Array  #: of a step; the mean one where they differ
    last: Array  #: the highest position
    is_inverted: Array  #: the steps are equal in the reciprocal of the setting

    def positions(self, setting: Array) -> Array:
        """(n, n_stepped), with fractions."""
        (lower, upper), value = self.ends, setting[:, self.column]
        stretch = np.divide(upper, value, out=np.ones(value.shape), where=self.is_inverted)
        return np.clip(stretch * (value - lower) / self.size, 0, self.last)

    def settings(self, positions: Array) -> Array:
        (lower, upper), moved = self.ends, self.size * positions
        return np.divide(lower * upper, upper - moved, out=lower + moved, where=self.is_inverted)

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
    ends = np.stack([controls.lower, controls.upper])[:, column]
    last = np.floor((span := ends[1] - ends[0]) / size[column] + WHOLE)
    is_inverted = np.isin(column, np.flatnonzero(branches.tap_inverted[controls.branch]))
    return Steps(column, ends, np.minimum(size[column], span / np.maximum(last, 1e-9)), last, is_inverted)
