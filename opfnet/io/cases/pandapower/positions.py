"""The `tap_pos` and `step` of a pandapower net that give the taps, shifts and shunts of a solution."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.io.cases.pandapower.branches import changers
from opfnet.io.cases.pandapower.model import PerUnitNet
from opfnet.io.cases.pandapower.tables import ids_of, wrapped

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

SAME = 1e-6  #: of a ratio, a radian or a step
WHOLE = "for write_back a setting that {} of the net gives, as a solve in the net's own steps finds"


def tables_at(solution: Solution, model: PerUnitNet, own: Case) -> dict[str, pd.DataFrame]:
    """Copies of the tables in which the controls of one scenario move something. `own` is the net's case."""
    tables = _transformers(solution, model, own)
    banks = network_of(solution.case).controls.bank
    if len(banks):
        shunts, position, table = solution.case.shunts, np.ravel(solution.shunt_position), model.net.shunt.copy()
        rows = pd.Index(ids_of(table, "shunt")).get_indexer(pd.Index(shunts.id))
        is_lost = (rows < 0) | (np.abs(position - position.round()) > SAME)
        refuse(shunts, is_lost & np.isin(np.arange(len(shunts)), banks), WHOLE.format("a step"))
        table.loc[table.index[rows[banks]], "step"] = position[banks].round().astype(table.step.dtype)
        tables["shunt"] = table
    return tables


def require_same_grid(solution: Solution, own: Case, moved: Case) -> None:
    """`own` and `moved` are the net's cases before and after. A solve changes no impedance, and has equal steps."""
    shunts, expected = solution.case.shunts, "for write_back {}, as pandapower would give other results"
    before, after = (np.stack([case.branches.r, case.branches.x]) for case in (own, moved))
    follows = ~np.isclose(before, after, SAME, 0).all(axis=0)
    refuse(own.branches, follows, expected.format("an impedance that does not follow its tap"))
    banks = network_of(solution.case).controls.bank
    switched = (np.ravel(solution.shunt_position) * shunts.mvar)[banks]
    switched -= (own.shunts.position * own.shunts.mvar)[own.shunts.rows_of(shunts.id[banks])]
    rise = moved.buses.gs - own.buses.gs + 1j * (moved.buses.bs - own.buses.bs)
    unlike = np.abs(rise - 1j * np.bincount(shunts.bus[banks], switched, own.n_bus)) > SAME * own.base_mva
    refuse(own.buses, unlike, expected.format("shunts whose steps are equal and draw no active power"))


def _transformers(solution: Solution, model: PerUnitNet, own: Case) -> dict[str, pd.DataFrame]:
    from pandapower.pypower.idx_brch import SHIFT, TAP

    def is_reached(tap: Array, shift: Array) -> Array:
        turn = np.radians(wrapped(shift - np.ravel(solution.shift)))
        return np.hypot(tap / np.ravel(solution.tap) - 1, turn) < SAME

    is_open = np.isin(np.arange(own.n_branch), network_of(solution.case).controls.branch)
    is_open &= ~is_reached(own.branches.tap, own.branches.shift)
    tables: dict[str, pd.DataFrame] = {}
    for column, limits, n_steps in changers(model):
        for step in range(int(n_steps[is_open].max(initial=-1)) + 1):
            positions = {kind: np.minimum(low + step, high) for kind, (low, high) in limits.items()}
            matrix = model.branch_with(column, positions)
            found = is_open & is_reached(matrix[:, TAP], matrix[:, SHIFT])
            is_open &= ~found
            for run in (run for run in model.runs if found[run.rows].any()):
                table = tables.setdefault(run.kind, run.table.copy())
                table[column] = table[column].mask(found[run.rows], positions[run.kind])
    refuse(own.branches, is_open, WHOLE.format("one tap changer"))
    return tables
