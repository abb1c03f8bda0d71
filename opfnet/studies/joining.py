"""Several tables as one profile, and a part of its time."""

from __future__ import annotations

import os
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.io.examples import input_path
from opfnet.io.tables.columns import table_of
from opfnet.io.tables.labels import readings_of
from opfnet.io.tables.words import as_words
from opfnet.studies.inputs import named_rows
from opfnet.support.errors import InputError

SERIES = "DAY_AHEAD_*.csv"  #: the profiles in a folder of RTS-GMLC


def tables_of(loads: Any, availability: Any) -> tuple[list[Any], list[Any]]:
    """Each as a list. A folder, given as the loads, has tables of both."""
    loads, availability = _listed(loads), _listed(availability)
    if len(loads) == 1 and isinstance(loads[0], str | os.PathLike) and (folder := input_path(loads[0])).is_dir():
        files = sorted(folder.glob(SERIES))
        loads = [file for file in files if "load" in as_words(file.stem).split()]
        if not loads:
            raise InputError(f"{folder}: expected a table, or a folder with files such as DAY_AHEAD_regional_Load.csv")
        availability += [file for file in files if file not in loads]
    return loads, availability


def index_of(scenarios: Scenarios) -> Any:
    index = scenarios.index
    return index if index is None or isinstance(index, pd.Index) else pd.Index(index)


def in_step(name: str, ours: pd.Index | None, n: int, other: Scenarios, first: str) -> tuple[pd.Index | None, Array]:
    """The labels for `n` rows of ours and those of the table `name` together, and its row for each of ours."""
    if len(other) != n:
        raise InputError(f"{name}: expected {n:,} rows, as {first} have, got {len(other):,}")
    theirs = index_of(other)
    if _is_unlabelled(ours):
        keeps_ours = theirs is None or (ours is not None and _is_unlabelled(theirs) and theirs.name is None)
        return ours if keeps_ours else theirs, np.arange(n)
    if _is_unlabelled(theirs) or theirs.equals(ours):
        return ours, np.arange(n)
    # They may spell the same times in another way.
    assert ours is not None
    pairs = [(ours, theirs)]
    if not theirs.is_unique or (theirs.get_indexer(ours) < 0).any():
        pairs = [*product(readings_of(ours), readings_of(theirs)), *pairs]
    orders = [b.get_indexer(a) if b.is_unique else np.full(len(a), -1) for a, b in pairs]
    order = max(orders, key=lambda order: (order >= 0).sum())
    if (order < 0).any():
        raise InputError(f"{name}: expected the times of {first}, got no row for {ours[np.argmin(order)]}")
    return ours, order


def joined(name: str, case: Case, sources: list[Any], parts: list[Scenarios]) -> Scenarios:
    """Tables with the same columns follow each other in time, and the others stand side by side."""
    if len(parts) == 1:
        return parts[0]
    alike: dict[Any, list[tuple[str, Scenarios]]] = {}
    for k, (source, part) in enumerate(zip(sources, parts, strict=True), 1):
        columns = frozenset((quantity, *named_rows(name, part, case, quantity).tolist()) for quantity in part.given())
        called = os.fspath(source) if isinstance(source, str | os.PathLike) else f"{name}, table {k}"
        alike.setdefault(columns, []).append((called, part.aligned(case)))
    index, n, values, ids = None, 0, dict[str, list[Array]](), dict[str, Array]()
    for columns, tables in alike.items():
        whole = _in_turn(tables)
        index, order = in_step(tables[0][0], index, n := n or len(whole), whole, "the tables before it")
        for quantity, *rows in columns:
            table, earlier = table_of(case, quantity), ids.get(quantity, table_of(case, quantity).id[:0])
            for id_ in np.intersect1d(earlier, table.id[rows]):
                raise InputError(f"{tables[0][0]}: expected the {quantity} of {table.noun} {id_} in one table only")
            ids[quantity] = np.r_[earlier, table.id[rows]]
            values.setdefault(quantity, []).append(getattr(whole, quantity)[np.ix_(order, rows)])
    return Scenarios(index=index, labels=ids, **{quantity: np.hstack(values[quantity]) for quantity in values})  # type: ignore[arg-type]


def part_of(scenarios: Scenarios, during: Any) -> Scenarios:
    """`during` is a slice of rows, or the first and the last time: as a pair, or as text with a slash between."""
    if during is None:
        return scenarios
    rows: Any = during
    if not isinstance(during, slice):
        ends = during.split("/") if isinstance(during, str) else list(during) if np.iterable(during) else [during]
        times = index_of(scenarios)
        if not isinstance(times, pd.DatetimeIndex):
            raise InputError("during: expected a slice of rows, such as slice(0, 168), as the rows have no dates")
        try:
            if len(ends) not in (1, 2):
                raise ValueError(f"it has {len(ends)} parts")
            first, last = (end or None for end in (ends[0], ends[-1]))
            rows = np.sort(pd.Series(np.arange(len(times)), times).sort_index().loc[first:last].to_numpy())
        except (TypeError, ValueError, KeyError) as error:
            raise InputError(f"during: expected dates as in '2020-07-06/2020-07-12', got {during!r:.60}") from error
    try:
        part = scenarios[rows]
    except TypeError as error:
        raise InputError(
            f"during: expected a slice of whole numbers, or a pair of dates, got {during!r:.60}"
        ) from error
    if not len(part):
        labels = range(len(scenarios)) if scenarios.index is None else scenarios.index
        raise InputError(f"during: expected some of the rows from {labels[0]} to {labels[-1]}, got {during!r:.60}")
    return part


def _listed(given: Any) -> list[Any]:
    """A list of numbers is no list of tables."""
    kinds = str | os.PathLike | Scenarios | pd.DataFrame | pd.Series
    is_list = isinstance(given, list | tuple) and all(isinstance(each, kinds) for each in given)
    return list(given) if is_list else [] if given is None else [given]


def _in_turn(tables: list[tuple[str, Scenarios]]) -> Scenarios:
    """Aligned scenarios with the same columns, in the order of their dates."""
    if len(tables) == 1:
        return tables[0][1]
    indices = [index_of(part) for _, part in tables]
    is_dated = all(isinstance(index, pd.DatetimeIndex) and index.tz == indices[0].tz for index in indices)
    if not is_dated or not (index := indices[0].append(indices[1:])).is_unique:
        raise InputError(f"{tables[1][0]}: expected other columns than in {tables[0][0]}, or other dates")
    values: dict[str, Any] = {
        name: np.vstack([getattr(part, name) for _, part in tables]) for name in tables[0][1].given()
    }
    return Scenarios(index=index, **values)[index.argsort()]


def _is_unlabelled(index: pd.Index | None) -> bool:
    return index is None or (index.dtype.kind == "i" and index.equals(pd.RangeIndex(len(index))))
