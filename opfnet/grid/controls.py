"""The taps and phase shifts that a solve may set: variables that only one branch sees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.support.errors import InputError, require_choice

CONTROLS = {"taps": "tap", "shifts": "shift"}  #: the column that each sets


@dataclass(frozen=True, eq=False)
class Controls:
    """A setting is the ratios of `branch`, and then their shifts in radians. What is not controlled has no range."""

    branch: Array  #: (n_control,)
    nominal: Array  #: (2 n_control,) the setting at which the network's coefficients hold
    lower: Array
    upper: Array

    def __len__(self) -> int:
        return len(self.branch)


def with_controls(case: Case, controls: Any) -> Case:
    """The case in which a solve chooses `controls`: None, or one or several of "taps" and "shifts"."""
    if controls is None:
        return case
    controls = controls.split(",") if isinstance(controls, str) else controls if np.iterable(controls) else [controls]
    chosen = tuple(sorted({require_choice("controls", name, CONTROLS) for name in controls}))
    return case if chosen == case.controls else case.built(_controlled, chosen)


def _controlled(case: Case, controls: tuple[str, ...]) -> Case:
    for name in controls:
        column, branches = CONTROLS[name], case.branches
        low, high = (getattr(branches, f"{column}_{side}") for side in ("min", "max"))
        if not (high > low).any():
            raise InputError(
                f"controls: no branch of {case.name} has a range of {name}; "
                f'give one with case.edit("branches", ids, {column}_min=..., {column}_max=...)'
            )
        refuse(
            branches, np.isfinite(low) != np.isfinite(high), "both ends of a range", f"{column}_min", f"{column}_max"
        )
        stepped = (high > low) & (getattr(branches, f"{column}_step") > 0)
        refuse(branches, stepped, f"{column}_step 0, as {name} are set continuously", f"{column}_step")
    return case.replace(controls=controls)


def build_controls(case: Case) -> Controls:
    branches = case.branches
    nominal = np.stack([branches.tap, branches.shift])
    lower, upper = np.stack([branches.tap_min, branches.shift_min]), np.stack([branches.tap_max, branches.shift_max])
    free = (upper > lower) & np.array([[name in case.controls] for name in CONTROLS])
    rows, units = np.flatnonzero(free.any(axis=0)), np.array([[1], [np.pi / 180]])
    return Controls(
        rows, *((np.where(free, ends, nominal)[:, rows] * units).ravel() for ends in (nominal, lower, upper))
    )
