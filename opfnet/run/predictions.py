"""Predictions as users hand them over: arrays, tensors or DataFrames, and now and then in the wrong unit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios, columns_of
from opfnet.grid.tables import Array
from opfnet.results.violations import entries_of, imbalance
from opfnet.support.errors import InputError

#: For each field that can be predicted, the table whose rows are its columns.
FIELDS = {
    **dict.fromkeys(("vm", "va", "price", "price_q"), "buses"),
    **dict.fromkeys(("pg", "qg"), "generators"),
    **dict.fromkeys(("dc_line_p", "dc_line_q_from", "dc_line_q_to"), "dc_lines"),
}
SAMPLE = 32  #: scenarios on which another unit is tried


def as_field(case: Case, scenarios: Scenarios | None, name: str, given: Any) -> Array:
    """(n, rows of the field's table). What a DataFrame leaves out is NaN."""
    table, n, columns = getattr(case, FIELDS[name]), 1 if scenarios is None else len(scenarios), None
    if hasattr(given, "detach"):  # a tensor, which may need gradients, live on a GPU, or be of a type that numpy lacks
        given = given.detach().cpu()
        given = given if given.is_complex() else given.double()
    elif hasattr(given, "to_frame"):  # a Series is one scenario, or a column of a Solution's tables
        given = given.unstack(sort=False) if given.index.nlevels == 2 else given.to_frame().T.reset_index(drop=True)
    if hasattr(given, "columns"):
        given, columns = _in_order(name, given, scenarios, n), columns_of(name, given.columns, table)
    try:
        values = np.atleast_2d(np.asarray(given))
        if values.dtype.kind in "bcmM":
            raise TypeError(f"they are {values.dtype}")
        values = values.astype(float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name}: expected an array, a tensor or a DataFrame of real numbers ({error})") from error
    if values.shape != (n, len(table) if columns is None else len(columns)):
        hint = "; transpose it" if values.shape == (len(table), n) else ""
        hint = hint or "; reshape it" * (values.size == n * len(table))
        raise InputError(
            f"{name}: expected shape ({n}, {len(table)}), a row for each scenario and a column for each {table.noun} "
            f"of {case.name}, got {np.shape(given)}{hint}"
        )
    if columns is None:
        return values
    whole = np.full((n, len(table)), np.nan)
    whole[:, columns] = values
    return whole


def _in_order(name: str, frame: Any, scenarios: Scenarios | None, n: int) -> Any:
    """Rows are matched by label where they have the scenarios' own, and by position where either side has none."""
    labels = None if scenarios is None else scenarios.index
    if len(frame) != n:
        return frame
    if (
        frame.index.is_unique
        and ((rows := frame.index.get_indexer(np.arange(n) if labels is None else labels)) >= 0).all()
    ):
        return frame.iloc[rows]
    if labels is not None and list(frame.index) not in (list(labels), list(range(n))):
        raise InputError(f"{name}: expected rows labelled as the scenarios, such as {labels[0]}, got {frame.index[0]}")
    return frame


def refuse_sizes(case: Case, batch: Batch, fields: Mapping[str, Array]) -> None:
    """Refuse voltages that are not in p.u., and a dispatch that is. A poor prediction passes: it only scores badly."""
    if len(vm := fields["vm"][np.isfinite(fields["vm"])]) and np.median(vm) > 5:
        raise InputError(f"vm: expected p.u., got values around {np.median(vm):.4g}, which are kV or percent")
    if "pg" in fields and case.base_mva >= 10 and (known := np.isfinite(fields["pg"]).any(axis=1)).any():
        pg, demand = np.nan_to_num(fields["pg"][known]), batch.load[known, : case.n_bus].sum(axis=1)
        meets = np.abs(pg.sum(axis=1) - 1.05 * demand) < 0.2 * demand
        fits = (pg * case.base_mva <= case.generators.pg_max + 0.1 * case.base_mva * demand[:, None]).all(axis=1)
        if (meets & fits).mean() > 0.9:
            raise InputError(
                f"pg: expected MW, got p.u.: it meets the demand only when multiplied by {case.base_mva:g}, the base"
            )


def refuse_units(case: Case, batch: Batch, point: Point) -> None:
    """Refuse angles or reactive powers that halve the imbalance when read in another unit. Chance does not do that.

    Injections that were left out are NaN in `point`, and their balances do not count.
    """
    network, rows = network_of(case), np.linspace(0, batch.n - 1, min(batch.n, SAMPLE)).astype(int)
    batch, point, injections = batch.take(rows), point.take(rows), network.injections
    is_q = entries_of(case, "qg")
    at_units = np.isin(np.arange(2 * case.n_bus), injections.row[is_q])
    slips = {
        "va: expected degrees, got radians": (
            point._replace(va=np.degrees(point.va)),
            np.arange(2 * case.n_bus) < case.n_bus,
        ),
        "qg: expected MVAr, got p.u.": (
            point._replace(injection=np.where(is_q, case.base_mva, 1) * point.injection),
            at_units,
        ),
    }
    as_given = np.abs(imbalance(network, batch, point))
    for message, (other, balances) in slips.items():
        ours, theirs = (
            np.nansum(each[:, balances], axis=1) for each in (as_given, abs(imbalance(network, batch, other)))
        )
        gain = 2 if balances.sum() > 2 else 10  # a balance or two might halve by chance
        if (judged := ours > 1e-3).any() and (gain * theirs < ours)[ours > 0].mean() > 0.75:
            factor = np.median(ours[judged] / np.maximum(theirs[judged], 1e-9))
            raise InputError(f"{message}: read that way, the buses balance {factor:,.0f} times as well")
