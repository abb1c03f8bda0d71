"""The switched shunts whose steps a reactive dispatch chooses: those that the user lists, or the case's own."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.batch import live_buses, make_batch, require_live
from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Shunts
from opfnet.io.tables.equipment import read_shunts
from opfnet.results.solution import Solution
from opfnet.run.solving import solve
from opfnet.support.errors import InputError


class Plan(NamedTuple):
    """A choice of steps, and the exact AC-OPF with them. Without a choice, the steps are NaN."""

    steps: Array
    solution: Solution
    predicted: float = np.nan  #: the cost by the model that chose
    timed_out: bool = False
    time: float = np.nan


class Banks(NamedTuple):
    bus: Array  #: (n_bank,) row in the bus table
    mvar: Array  #: that one step injects at 1 p.u.; negative for a reactor
    steps: Array  #: the most that can be on
    present: Array  #: the steps that are on in the case, whose `bs` holds them
    rows: Array | None  #: in the case's table of shunts, if they are its own

    @property
    def is_stepless(self) -> Array:
        """A bank that stands between two steps is set continuously."""
        return self.present % 1 != 0

    def switched(self, case: Case, steps: Array) -> Case:
        """The case with `steps` on in place of the present ones."""
        added = np.bincount(self.bus, (steps - self.present) * self.mvar, case.n_bus)
        position = case.shunts.position.copy()
        if self.rows is not None:
            position[self.rows] = steps
        buses, shunts = case.buses.replace(bs=case.buses.bs + added), case.shunts.replace(position=position)
        return case.replace(buses=buses, shunts=shunts)

    def as_controls(self, case: Case) -> Case:
        """The case in which a solve sets these banks, and no others."""
        ids = np.arange(len(self.bus)) + 1
        shunts = Shunts(id=ids, bus=self.bus, mvar=self.mvar, steps=self.steps, position=self.present)
        return case.replace(shunts=shunts, controls=tuple(sorted({*case.controls, "shunts"})))

    def plan(self, case: Case, steps: Array, start: Solution | None = None) -> Plan:
        """With the whole steps that are nearest to `steps`."""
        steps = np.where(self.is_stepless, steps.clip(0, self.steps), steps.round()) + 0.0
        return Plan(steps, solve(self.switched(case, steps), start=start))


def banks_of(case: Case, shunts: Any) -> Banks:
    if shunts is not None:
        bus, mvar, steps = read_shunts(shunts, case)
        require_live(case, make_batch(case), bus)
        return Banks(bus, mvar, steps, np.zeros(len(bus)), None)
    own = case.shunts
    usable = own.in_service & live_buses(case, make_batch(case))[own.bus] & (own.mvar != 0) & (own.steps > 0)
    if not usable.any():
        raise InputError(
            f"shunts: expected a table of bus, mvar and steps (--shunts), as {case.name} has no switched shunt in "
            "service of its own, got none"
        )
    rows = np.flatnonzero(usable)
    return Banks(own.bus[rows], own.mvar[rows], own.steps[rows], own.position[rows], rows)
