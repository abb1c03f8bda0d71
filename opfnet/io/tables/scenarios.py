"""Scenario tables: wide, with a column for each bus, or long, with a row for each scenario and bus."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import HIGHEST_VM, QUANTITIES, Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.io.sources import reading
from opfnet.io.tables.columns import POWERS, Column, Layout, layout, table_of, unknown
from opfnet.io.tables.files import MAX_CELLS, SUFFIXES, read_sheets
from opfnet.io.tables.headings import find_header, region_key, row_of
from opfnet.io.tables.labels import distinct, parts_of, refuse_repeats, row_labels
from opfnet.io.tables.periods import period_hours
from opfnet.io.tables.regions import regions_in
from opfnet.io.tables.sheet import Sheet
from opfnet.io.tables.stated import Stated
from opfnet.io.tables.summaries import EXPECTED, summary_row
from opfnet.io.tables.units import STATED, Measure
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike

MAX_SHARE = 1.5  #: of a unit's pg_max; a cold, bright day beats the nameplate


class Profile(NamedTuple):
    scenarios: Scenarios  #: only the columns that were named
    has_units: bool  #: the table or the user gave the unit of every power


class Block(NamedTuple):
    """Values of one quantity, (scenarios, rows), for some rows of the case's table."""

    quantity: str
    rows: list[int]
    values: Array
    measure: Measure | None  #: its scale has been applied


def read_scenarios(
    path: PathLike,
    case: Case,
    *,
    decimal: str | None = None,
    sep: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
) -> Scenarios:
    """Read a CSV, Parquet or xlsx table of demands, limits, costs or outages. What it leaves out stays as in `case`.

    `decimal`, `sep`, `unit` and `encoding` state what the file may not show. One that contradicts it is refused.
    """
    return read_table(path, case, "pd", Stated(decimal, sep, unit, encoding)).scenarios.aligned(case)


def read_table(path: PathLike, case: Case, default: str, stated: Stated) -> Profile:
    """A heading that is a bare id means the quantity `default`."""
    with reading(path, SUFFIXES) as file:
        labels: pd.Index | None = None
        blocks: list[Block] = []
        sheets = read_sheets(file, partial(find_header, case), stated)
        for sheet in sheets:
            try:
                own_labels, own_blocks = _read_sheet(sheet, case, default, len(sheets) == 1, file.stem)
                if labels is not None and not labels.equals(own_labels):
                    raise InputError("expected the same scenarios, in the same order, as in the first sheet")
            except InputError as error:
                raise InputError(f"sheet {sheet.name!r}: {error}" if sheet.name else str(error)) from error
            labels, blocks = own_labels if labels is None else labels, blocks + own_blocks
        measures = [block.measure for block in blocks if block.quantity in POWERS]
        if stated.power and not any(
            measure and (measure.kind == stated.power.kind or measure.place == STATED) for measure in measures
        ):
            raise InputError(f"unit: expected a table with values in {stated.unit}, got none")
        return Profile(_scenarios(case, labels, blocks), all(measures))


def _read_sheet(sheet: Sheet, case: Case, default: str, is_alone: bool, name: str) -> tuple[pd.Index, list[Block]]:
    regions = regions_in(case, sheet.header, " ".join([name, sheet.name, *sheet.titles])) if default == "pd" else None
    if regions is None:
        return read_blocks(sheet, case, layout(sheet, case, default, is_alone))
    keyed = replace(sheet, header=["bus" if region_key(heading) else heading for heading in sheet.header])
    labels, blocks = read_blocks(sheet, regions.view, layout(keyed, regions.view, default, is_alone))
    for k, block in enumerate(blocks):
        if QUANTITIES[block.quantity] == "buses":
            rows, values = regions.spread(block.quantity, block.rows, block.values)
            blocks[k] = block._replace(rows=rows.tolist(), values=values)
    return labels, blocks


def read_blocks(sheet: Sheet, case: Case, columns: Layout) -> tuple[pd.Index, list[Block]]:
    """The labels of the scenarios, and their values."""
    return (_wide if columns.key is None else _long)(sheet, case, columns)


def as_power(case: Case, index: pd.Index | None, block: Block) -> Array:
    """A block's values in MW or MVAr, where they are the energy of each period or shares of the case's limits."""
    if block.measure and block.measure.kind == "share" and block.quantity == "rating":
        usual = nominal(case, "rating")[block.rows]
        for id_ in case.branches.id[block.rows][np.isinf(usual)]:
            raise InputError(f"rating of branch {id_}: expected MVA, as the case has none to take a share of")
        return block.values * usual
    if block.measure and block.measure.kind == "share":
        capacity = case.generators.pg_max[block.rows]
        most = np.where(np.isfinite(capacity), MAX_SHARE, -1)
        for row, k in np.argwhere((block.values < 0) | (block.values > most))[:1]:
            where = f"availability of generator {case.generators.id[block.rows[k]]} in row {row + 1}"
            raise InputError(f"{where}: expected a share from 0 to 1 of a finite pg_max, got {block.values[row, k]:g}")
        return block.values * capacity
    if not (block.measure and block.measure.is_energy):
        return block.values
    expected = f"expected power, or times that turn the energy ({block.measure}) into power"
    try:
        hours = None if index is None or len(index) < 2 else period_hours(index)
    except InputError as error:
        raise InputError(f"{expected}, but {error}") from error
    if hours is None:
        raise InputError(f"{expected}, got no such times")
    return block.values / hours[:, None]


def _scenarios(case: Case, index: pd.Index | None, blocks: list[Block]) -> Scenarios:
    values: dict[str, Any] = {}
    ids = {}
    for quantity in dict.fromkeys(block.quantity for block in blocks):
        table, own = table_of(case, quantity), [block for block in blocks if block.quantity == quantity]
        values[quantity] = np.hstack([as_power(case, index, block) for block in own])
        ids[quantity] = table.id[[row for block in own for row in block.rows]]
        if len(values[quantity]) * len(table) > 5 * MAX_CELLS:
            raise InputError(
                f"expected at most {5 * MAX_CELLS // len(table):,} scenarios of this case; split the table"
            )
    return Scenarios(index=index, labels=ids, **values)


def _numbers(sheet: Sheet, case: Case, columns: dict[int, Column]) -> Array:
    """(rows, columns), scaled to MW and MVAr."""
    scales = [1.0 if column.measure is None else column.measure.scale for column in columns.values()]
    capacity = case.generators.pg_max
    most = 3 * max(np.abs(case.pd).sum(), capacity[capacity < 1e5].sum()) / min(map(np.min, scales))
    has_switches = any(column.quantity.endswith("_on") for column in columns.values())
    numbers = sheet.numbers(list(columns), switches=has_switches, most=most)
    for (k, column), values, scale in zip(columns.items(), numbers.T, scales, strict=True):
        if column.quantity.endswith("_on"):
            sheet.require(k, (values == 0) | (values == 1), "expected 1 for on or 0 for off")
        elif column.quantity == "rating":
            sheet.require(k, values > 0, "expected a positive rating, or inf for none")
        elif column.quantity.startswith("vm_"):
            sheet.require(k, (values >= 0) & (values * scale <= HIGHEST_VM), "expected p.u., or % after the heading")
        else:
            unlimited = {"min": -np.inf, "max": np.inf}.get(column.quantity[-3:], np.nan)
            sheet.require(k, np.isfinite(values) | (values == unlimited), "expected a finite number")
        values *= scale
    return numbers


def _wide(sheet: Sheet, case: Case, columns: Layout) -> tuple[pd.Index, list[Block]]:
    seen: dict[tuple[str, int | None], int] = {}
    for k, (quantity, row, _) in columns.values.items():
        if (first := seen.setdefault((quantity, row), k)) != k:
            table = table_of(case, quantity)
            what = f"{quantity} of {table.noun} {table.id[row]}"
            raise InputError(f"expected one column for {what}, got duplicates in columns {first + 1} and {k + 1}")
    numbers = _numbers(sheet, case, columns.values)
    index = pd.RangeIndex(len(numbers))
    if columns.labels:
        scenario, index = row_labels(sheet, columns.labels)
        refuse_repeats(sheet, scenario, "scenario", columns.labels, index, scenario)
        index = index[scenario]
    if (row := summary_row(parts_of(index), numbers)) is not None:
        raise sheet.refusal(row, [*columns.labels, *columns.values][0], EXPECTED)
    # Columns that are converted alike share a block, so that the lengths of the periods are found once.
    alike: dict[tuple[str, str, bool], list[int]] = {}
    values = list(columns.values.values())
    for k, (quantity, _, measure) in enumerate(values):
        alike.setdefault((quantity, measure.kind if measure else "", bool(measure and measure.is_energy)), []).append(k)
    return index, [
        Block(values[own[0]].quantity, [values[k].row for k in own], numbers[:, own], values[own[0]].measure)  # type: ignore[misc]
        for own in alike.values()
    ]


def _long(sheet: Sheet, case: Case, columns: Layout) -> tuple[pd.Index, list[Block]]:
    labels, key, values = columns
    assert key is not None
    table = table_of(case, next(iter(values.values())).quantity)
    codes, names = distinct(sheet, [key])
    found = [row_of(table, name) for name in names.iloc[:, 0]]
    if None in found:
        raise sheet.refusal(int(np.argmax(codes == found.index(None))), key, unknown(case, table))
    rows, element = np.unique(np.array(found), return_inverse=True)
    scenario, index = row_labels(sheet, labels) if labels else (np.zeros(len(codes), int), pd.RangeIndex(1))
    cell = scenario * len(rows) + element[codes]
    refuse_repeats(sheet, cell, f"scenario and {table.noun}", [*labels, key], index, scenario)
    order = np.argsort(cell)
    if len(cell) < len(index) * len(rows):
        missing, k = divmod(int(np.argmax(np.r_[cell[order], -1] != np.arange(len(cell) + 1))), len(rows))
        what = f"{table.noun} {table.id[rows[k]]}"
        raise InputError(f"expected a row for {what} in every scenario, got none in scenario {index[missing]}")
    numbers = _numbers(sheet, case, values)[order].reshape(len(index), len(rows), -1)
    if (summary := summary_row(parts_of(index), numbers.reshape(len(index), -1))) is not None:
        raise sheet.refusal(int(np.argmax(scenario == summary)), labels[0], EXPECTED)
    return index, [
        Block(column.quantity, list(rows), numbers[:, :, k], column.measure) for k, column in enumerate(values.values())
    ]
