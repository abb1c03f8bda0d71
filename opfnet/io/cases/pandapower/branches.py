"""A pandapower net's lines and transformers: their ends, their ratings and how far their taps can move."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.tables import Array, Branches
from opfnet.io.cases.pandapower.model import PerUnitNet, Run
from opfnet.io.cases.pandapower.tables import bus_rows, optional, require, text, wrapped

TRANSFORMERS = ("trafo", "trafo3w")


def branches(model: PerUnitNet) -> Branches:
    from pandapower.pypower import idx_brch as column
    from pandapower.pypower.idx_bus import BASE_KV

    matrix, ends = model.branch, model.ends.copy()
    ids: list[str] = []
    names: list[str] = []
    nameplate, allowed, by_current = np.empty(ends.shape), np.empty(len(matrix)), np.ones(len(matrix), bool)
    for run in model.runs:
        table, rows = run.table, run.rows
        ids += [f"{run.kind} {index} {run.winding}".strip() for index in table.index]
        names += [name and f"{name} {run.winding}".strip() for name in text(table, "name")]
        allowed[rows] = 1 if run.kind == "impedance" else optional(table, "max_loading_percent", np.nan) / 100
        by_current[rows] = by_amperes = run.kind not in TRANSFORMERS or model.options.trafo_loading == "current"
        for end in (0, 1):
            nameplate[end, rows] = _nameplate(run, end, model.bus[ends[end, rows], BASE_KV], by_amperes)
            if run.bus_column(end):  # the user's own bus, unless an open switch has moved this end to an inner one
                named = bus_rows(model.net, table, run.bus_column(end))
                ends[end, rows] = np.where(model.node[named] == ends[end, rows], named, ends[end, rows])
    nameplate[~(nameplate > 0) | np.isinf(nameplate)] = np.nan
    rating = np.where(np.isnan(allowed * nameplate) | (allowed == 0), np.inf, allowed * nameplate)
    g, b = matrix[:, column.BR_G], matrix[:, column.BR_B]
    return Branches(
        id=np.array(ids, str),
        name=np.array(names, str),
        bus_from=ends[0],
        bus_to=ends[1],
        r=matrix[:, column.BR_R],
        x=matrix[:, column.BR_X],
        g_from=g / 2,
        b_from=b / 2,
        g_to=(g + matrix[:, column.BR_G_ASYM]) / 2,
        b_to=(b + matrix[:, column.BR_B_ASYM]) / 2,
        tap=matrix[:, column.TAP],
        shift=wrapped(matrix[:, column.SHIFT]),
        rating_from=rating[0],
        rating_to=rating[1],
        nameplate_from=nameplate[0],
        nameplate_to=nameplate[1],
        limits_current=by_current,
        in_service=matrix[:, column.BR_STATUS] > 0,
        **_tap_ranges(model),
    )


def check_tap_tables(net: Any) -> None:
    """For a position that its table lacks, pandapower takes a vk of 1% and a shift of 1 degree without a word."""
    for kind in TRANSFORMERS:
        table = net[kind][optional(net[kind], "tap_dependency_table", False) & net[kind].in_service.to_numpy(bool)]
        if len(table):
            known = _tap_steps(net).index
            found = pd.MultiIndex.from_frame(table[["id_characteristic_table", "tap_pos"]].astype(float)).isin(known)
            require(table, kind, found, "expected a row for its tap_pos in trafo_characteristic_table")


def _tap_steps(net: Any) -> pd.Series:
    columns = ["id_characteristic", "step"]
    table = net.get("trafo_characteristic_table", pd.DataFrame(columns=columns))[columns].astype(float)
    return table.set_index(columns, drop=False).step


def _nameplate(run: Run, end: int, base_kv: Array, by_current: bool) -> Any:
    """MVA at 1 p.u. that bring one end of each branch to a loading of 100%."""
    table, side = run.table, run.sides[end]
    if run.kind == "impedance":
        return table.sn_mva
    if run.kind == "xward" or side == "internal":
        return np.nan
    if run.kind == "switch":
        return optional(table, "in_ka", np.nan) * base_kv * np.sqrt(3)
    share = optional(table, "df", 1.0) * optional(table, "parallel", 1.0)
    if run.kind == "line":
        return share * table.max_i_ka * base_kv * np.sqrt(3)
    power = share * table["sn_mva" if run.kind == "trafo" else f"sn_{side}_mva"]
    return power * base_kv / table[f"vn_{side}_kv"] if by_current else power


def _tap_ranges(model: PerUnitNet) -> dict[str, Array]:
    """The ranges of ratio and shift, with the mean size of a step. Those of two tap changers add up."""
    from pandapower.pypower.idx_brch import SHIFT, TAP

    tap, shift = model.branch[:, TAP], model.branch[:, SHIFT]
    low, high, steps = np.zeros((3, 2, len(tap)))  # each of the log of the ratio, and of the shift in radians
    is_inverted = np.zeros(len(tap), bool)
    for (*extremes, second), n_steps in _at_extremes(model):
        moves = np.array([[np.log(at[:, TAP] / tap), np.radians(at[:, SHIFT] - shift)] for at in extremes])
        span = np.nan_to_num(np.ptp(moves, axis=0))
        # A changer that moves both cannot set them apart, so it keeps the range of the one that it moves more.
        kept = (np.arange(2)[:, None] == span.argmax(axis=0)) & (span > 1e-12)
        low += np.where(kept, moves.min(axis=0), 0)
        high += np.where(kept, moves.max(axis=0), 0)
        steps += kept * n_steps
        first, last, share = extremes[0][:, TAP], extremes[1][:, TAP], 1 / np.maximum(n_steps, 1)
        even, inverted = first + share * (last - first), 1 / (1 / first + share * (1 / last - 1 / first))
        is_inverted |= kept[0] & (np.abs(second[:, TAP] - inverted) < np.abs(second[:, TAP] - even) - 1e-12)
    low, high, steps = np.where(steps > 0, [low, high, steps], np.nan)
    columns = {"tap_inverted": is_inverted}
    for name, (least, most), n in (
        ("tap", tap * np.exp([low[0], high[0]]), steps[0]),
        ("shift", wrapped(shift) + np.degrees([low[1], high[1]]), steps[1]),
    ):
        columns |= {f"{name}_min": least, f"{name}_max": most, f"{name}_step": np.nan_to_num((most - least) / n)}
    return columns


def _at_extremes(model: PerUnitNet) -> Iterator[tuple[list[Array], Array]]:
    """For the first tap changers and then the second, the branch matrix at either end and one step from the lowest,
    and the steps between the ends."""
    for column, limits, n_steps in changers(model):
        ends = [{kind: both[end] for kind, both in limits.items()} for end in (0, 1)]
        ends.append({kind: np.minimum(low + 1, high) for kind, (low, high) in limits.items()})
        yield [model.branch_with(column, positions) for positions in ends], n_steps


def changers(model: PerUnitNet) -> Iterator[tuple[str, dict[str, Array], Array]]:
    """For the first tap changers and then the second: their column, its range by table, and the steps by branch."""
    for changer in ("tap", "tap2"):
        kinds = [kind for kind in TRANSFORMERS if f"{changer}_pos" in model.net[kind]]
        limits = {kind: _positions(model.net, model.net[kind], changer) for kind in kinds}
        n_steps = np.zeros(len(model.branch))
        for run in model.runs:
            if run.kind in limits:
                n_steps[run.rows] = np.nan_to_num(np.ptp(limits[run.kind], axis=0))
        if n_steps.any():
            yield f"{changer}_pos", limits, n_steps


def _positions(net: Any, table: pd.DataFrame, changer: str) -> Array:
    """(2, n) the lowest and highest position of each changer; both are its present one if it has no range."""
    limits = np.stack([optional(table, f"{changer}_{end}", np.nan) for end in ("min", "max")])
    tabled = optional(table, "tap_dependency_table", False) & (changer == "tap")
    if tabled.any():
        known = _tap_steps(net).groupby(level=0).agg(["min", "max"])
        least, most = known.reindex(optional(table, "id_characteristic_table", np.nan)).to_numpy().T
        limits = np.where(tabled, [np.fmax(limits[0], least), np.fmin(limits[1], most)], limits)
    present = optional(table, f"{changer}_pos", np.nan)
    percent = (limits - optional(table, f"{changer}_neutral", 0.0)) * optional(table, f"{changer}_step_percent", 0.0)
    is_real = np.isfinite(limits.sum(axis=0) + present) & (np.abs(percent) < 100).all(axis=0)  # and no placeholder
    return np.where(is_real, limits, present)
