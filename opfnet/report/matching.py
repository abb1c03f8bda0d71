"""Two results side by side, row for row by id, and the check that their ids mean the same."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.results.frames import DESCRIPTIONS
from opfnet.support.errors import InputError

#: Columns that say which element a row is, and not how it fared.
IDENTITY = (*DESCRIPTIONS, "bus", "bus_from", "bus_to", "name_from", "name_to", "shunt", "shunt_name")
BOTH, BEFORE, AFTER = "both", "before only", "after only"
MOVED = 0.1  #: of the elements that two cases share; if more than these and than two lie elsewhere, the ids are others


def matched(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    """The rows of `after`, then those that only `before` has. Each result becomes _before, _after and _change."""
    keys = _keys(before), _keys(after)
    gone = ~keys[0].isin(keys[1])
    order = keys[1].append(keys[0][gone])
    old, new = (table.set_axis(key).reindex(order) for table, key in zip((before, after), keys, strict=True))
    is_old, is_new = order.isin(keys[0]), order.isin(keys[1])
    names = list(dict.fromkeys([*after, *before]))
    columns: dict[str, Any] = {}
    for name in (name for name in names if name in IDENTITY):
        sides = ((before, keys[0]), (after, keys[1]))
        known = pd.concat([table[name].astype(object).set_axis(key) for table, key in sides if name in table])
        columns[name] = known[~known.index.duplicated(keep="last")].reindex(order)
    columns["present"] = np.select([is_old & is_new, is_new], [BOTH, AFTER], BEFORE)
    for name in (name for name in names if name not in IDENTITY):
        pair = [side.get(name, np.nan) for side in (old, new)]
        columns |= {f"{name}_before": pair[0], f"{name}_after": pair[1]}
        if all(table[name].dtype.kind in "fiu" for table in (before, after) if name in table):
            columns[f"{name}_change"] = _change(*pair)
    return pd.DataFrame(columns, order).set_axis(after.index.append(before.index[gone]).set_names(after.index.names))


def matched_totals(before: Mapping[str, Any], after: Mapping[str, Any]) -> pd.DataFrame:
    """Those that are numbers. `percent` is the change as a share of the size before."""
    sides = [{k: float(v) for k, v in side.items() if isinstance(v, Real)} for side in (before, after)]
    table = pd.DataFrame(dict(zip(("before", "after"), sides, strict=True)), list(sides[1] | sides[0]))
    table["change"] = _change(table["before"], table["after"])
    table["percent"] = 100 * table["change"] / table["before"].abs().replace(0, np.nan)
    return table.rename_axis("total")


def edits_between(before: Case, after: Case) -> pd.DataFrame:
    """An element that only one of them has gets one row, with the field "present"."""
    rows: list[tuple[Any, ...]] = []
    for kind, table in after.tables().items():
        both = matched(_fields(before, kind), _fields(after, kind))
        is_shared = both["present"] == BOTH
        rows += [
            (table.noun, id_, "present", side == BEFORE, side == AFTER)
            for id_, side in both["present"][~is_shared].items()
        ]
        for name in table.columns():
            if f"{name}._before" in both:
                old, new = (both[f"{name}._{side}"][is_shared] for side in ("before", "after"))
                differs = (old != new) & (old.notna() | new.notna())
                changed = zip(old.index[differs], old[differs], new[differs], strict=True)
                rows += [(table.noun, id_, name, *values) for id_, *values in changed]
    return pd.DataFrame(rows, columns=["element", "id", "field", "before", "after"], dtype=object).set_index(
        ["element", "id"]
    )


def _fields(case: Case, kind: str) -> pd.DataFrame:
    """With ids in place of rows of other tables. The dot keeps each field from being taken for an IDENTITY."""
    table, fields = getattr(case, kind), {}
    for name, values in table.columns().items():
        if other := table.specs()[name].rows_in:
            values = np.append(getattr(case, other).id.astype(str), "")[values]
        if values.ndim > 1:
            values = [" ".join(str(each) for each in np.ravel(row) if str(each) not in ("", "nan")) for row in values]
        fields[f"{name}."] = values
    return pd.DataFrame(fields, pd.Index(table.id, name=table.noun)).drop(columns="id.").astype(object)


def require_same_grid(before: Case, after: Case) -> None:
    """Refuse cases whose ids or costs do not mean the same. A few elements may have moved to other buses."""
    if before.objective != after.objective:
        raise InputError(f"before: expected the objective {after.objective!r} in both, got {before.objective!r}")
    if not np.isin(before.buses.id.astype(str), after.buses.id.astype(str)).any():
        raise InputError(f"before: expected the same grid, but {before.name} and {after.name} share no bus id")
    for kind in ("branches", "generators"):
        old, new, noun = _places(before, kind), _places(after, kind), getattr(after, kind).noun
        shared = [id_ for id_ in new if id_ in old]
        moved = [id_ for id_ in shared if sorted(old[id_]) != sorted(new[id_])]
        if len(moved) > max(MOVED * len(shared), 2):
            places = " and ".join(old[moved[0]]), " and ".join(new[moved[0]])
            raise InputError(
                f"before: expected ids that mean the same in both, but {len(moved):,} of {len(shared):,} {kind} have "
                f"other buses, such as {noun} {moved[0]}: {places[0]} before, {places[1]} after. "
                "They are two grids, or a deleted row has shifted the ids: take it out of service instead"
            )


def _places(case: Case, kind: str) -> dict[str, tuple[str, ...]]:
    table, buses = getattr(case, kind), case.buses.id.astype(str)
    ends = [buses[rows].tolist() for name, rows in table.columns().items() if name in ("bus", "bus_from", "bus_to")]
    return dict(zip(table.id.astype(str).tolist(), zip(*ends, strict=True), strict=True))


def _keys(table: pd.DataFrame) -> pd.MultiIndex:
    """Ids as text, since one new id that is a word makes words of all. Rows that share an id go by their order."""
    keys = table.index.to_frame(index=False).astype(str)
    return pd.MultiIndex.from_frame(keys.assign(turn=keys.groupby(list(keys), dropna=False).cumcount()))


def _change(before: Any, after: Any) -> Any:
    """What is unlimited in both has not changed."""
    before, after = (each.astype(float) if isinstance(each, pd.Series) else each for each in (before, after))
    return (after - before).mask(before == after, 0.0)
