"""The taps, phase shifts and switched shunts that a solve may set: variables that only one element sees."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.support.errors import InputError, require_choice

OF_BRANCHES = {"taps": "tap", "shifts": "shift"}  #: the column that each sets
CONTROLS = (*OF_BRANCHES, "shunts")


@dataclass(frozen=True, eq=False)
class Controls:
    """A setting is the ratios of `branch`, their shifts in radians, and then the steps that are on in each `bank`.

    What is not controlled has no range. The length is the number of branches.
    """

    branch: Array  #: (n_control,)
    bank: Array  #: (n_bank,) rows of the table of shunts
    bank_bus: Array  #: (n_bank,) the bus whose balance each belongs to
    per_step: Array  #: (n_bank,) p.u. that one step injects at 1 p.u.
    nominal: Array  #: (n_setting,) the setting at which the network's coefficients hold
    lower: Array
    upper: Array

    def __len__(self) -> int:
        return len(self.branch)

    def split(self, setting: Array) -> list[Array]:
        """Views of the taps, the shifts and the positions in (..., n_setting)."""
        return np.split(setting, [len(self), 2 * len(self)], axis=-1)


def with_controls(case: Case, controls: Any) -> Case:
    """The case in which a solve chooses `controls`: None, or one or several of "taps", "shifts" and "shunts"."""
    if controls is None:
        return case
    controls = controls.split(",") if isinstance(controls, str) else controls if np.iterable(controls) else [controls]
    chosen = tuple(sorted({require_choice("controls", name, CONTROLS) for name in controls}))
    return case if chosen == case.controls else case.built(_controlled, chosen)


def _controlled(case: Case, controls: tuple[str, ...]) -> Case:
    if "shunts" in controls and not _switchable(case).any():
        raise InputError(
            f"controls: {case.name} has no switched shunt in service; "
            'give one with case.add("shunts", bus=..., mvar=..., steps=...)'
        )
    for name in OF_BRANCHES.keys() & controls:
        column, branches = OF_BRANCHES[name], case.branches
        low, high = (getattr(branches, f"{column}_{side}") for side in ("min", "max"))
        if not _is_set(low, high, getattr(branches, column)).any():
            raise InputError(
                f"controls: no branch of {case.name} has a range of {name}; "
                f'give one with case.edit("branches", ids, {column}_min=..., {column}_max=...)'
            )
        refuse(
            branches, np.isfinite(low) != np.isfinite(high), "both ends of a range", f"{column}_min", f"{column}_max"
        )
    return case.replace(controls=controls)


def _is_set(lower: Array, upper: Array, nominal: Array) -> Array:
    """A range of a single value moves the setting there."""
    return (upper > lower) | ((upper == lower) & (lower != nominal))


def _switchable(case: Case) -> Array:
    shunts = case.shunts
    return shunts.in_service & case.buses.in_service[shunts.bus] & (shunts.mvar != 0) & (shunts.steps > 0)


def build_controls(case: Case, node: Array) -> Controls:
    """`node` gives the bus whose balance each bus belongs to."""
    branches, shunts = case.branches, case.shunts
    nominal = np.stack([branches.tap, branches.shift])
    lower, upper = np.stack([branches.tap_min, branches.shift_min]), np.stack([branches.tap_max, branches.shift_max])
    free = _is_set(lower, upper, nominal) & np.array([[name in case.controls] for name in OF_BRANCHES])
    rows, units = np.flatnonzero(free.any(axis=0)), np.array([[1], [np.pi / 180]])
    banks = np.flatnonzero(_switchable(case) & ("shunts" in case.controls))
    of_branches = ((np.where(free, ends, nominal)[:, rows] * units).ravel() for ends in (nominal, lower, upper))
    of_banks = shunts.position[banks], np.zeros(len(banks)), shunts.steps[banks]
    settings = map(np.concatenate, zip(of_branches, of_banks, strict=True))
    return Controls(rows, banks, node[shunts.bus[banks]], shunts.mvar[banks] / case.base_mva, *settings)
