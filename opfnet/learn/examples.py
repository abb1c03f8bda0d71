"""A data set as the standardised arrays that training reads."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.learn.columns import to_point, to_scenarios
from opfnet.learn.dataset import Dataset
from opfnet.learn.encoding import DUALS, VOLTAGES, Inputs, Outputs, describe, flatten, output_widths
from opfnet.nn.projection import Projection
from opfnet.nn.projector import injecting
from opfnet.support.errors import InputError

VALUES_IN_A_PART = 500_000


class Rows(NamedTuple):
    features: Array  #: (n, n_feature)
    targets: Array  #: (n, n_learned)
    load: Array  #: (n, 2 n_bus)
    branch_on: Array  #: (n, n_branch)
    void: Array  #: (n, n_zero_injection)


@dataclass(frozen=True, eq=False)
class Examples:
    case: Case
    inputs: Inputs
    outputs: Outputs
    projection: Projection
    rows: Rows


class _Moments:
    """Running statistics of columns, over the values that are not NaN."""

    def __init__(self) -> None:
        self.parts: list[Array] = []

    def add(self, values: Array) -> None:
        known = ~np.isnan(values)
        count, filled = known.sum(axis=0), np.nan_to_num(values)
        mean = filled.sum(axis=0) / np.maximum(count, 1)
        squares = ((filled - mean) ** 2 * known).sum(axis=0)
        self.parts.append(np.stack([count, mean, squares, np.fmin.reduce(values), np.fmax.reduce(values)]))

    def result(self) -> tuple[Array, Array, Array, Array]:
        """The least, the largest, the mean and the standard deviation; NaN for a column without values."""
        count, means, squares, low, high = np.stack(self.parts, axis=1)
        total = np.where(count.sum(axis=0) > 0, count.sum(axis=0), np.nan)
        mean = (count * means).sum(axis=0) / total
        variance = (squares + count * (means - mean) ** 2).sum(axis=0) / total
        return np.fmin.reduce(low), np.fmax.reduce(high), mean, np.sqrt(variance)


def prepare(data: Dataset) -> Examples:
    """Read the data twice: for the statistics, and then for the standardised rows."""
    case, size = data.case, max(VALUES_IN_A_PART // data.case.n_bus, 1)
    prices = np.abs(data.read(rows=slice(size), names=["price"])["price"]) * case.base_mva
    dual_unit = max(float(np.median(prices[prices > 0])), 1e-6) if (prices > 0).any() else 1.0
    of_inputs, of_outputs, injected = _Moments(), _Moments(), injecting(case, make_batch(case))[0]
    for columns in data.in_parts(size):
        batch = make_batch(case, to_scenarios(case, columns))
        of_inputs.add(describe(batch))
        of_outputs.add(flatten(to_point(case, columns), dual_unit))
        injected = injected | (injecting(case, batch) & (batch.reference >= 0)).any(axis=0)
    inputs = Inputs(*of_inputs.result())
    if not inputs.varied.any():
        raise InputError(f"expected scenarios that differ from each other to train on, got {len(data)} equal ones")
    outputs = _outputs(case, *of_outputs.result()[2:], dual_unit)
    projection = Projection(case, np.flatnonzero(~injected))

    widths = (int(inputs.varied.sum()), len(outputs.learned), 2 * case.n_bus, case.n_branch, len(projection.buses))
    kinds = (np.float32, np.float32, np.float32, bool, bool)
    rows = Rows(*(np.empty((len(data), width), kind) for width, kind in zip(widths, kinds, strict=True)))
    for k, columns in enumerate(data.in_parts(size)):
        batch = make_batch(case, to_scenarios(case, columns))
        targets = (flatten(to_point(case, columns), dual_unit) - outputs.mean) / outputs.spread
        targets = np.nan_to_num(targets[:, outputs.learned])
        part = Rows(inputs.encode(batch)[0], targets, batch.load, batch.branch_on, projection.void_rows(batch))
        for whole, values in zip(rows, part, strict=True):
            whole[k * size : (k + 1) * size] = values
    return Examples(case, inputs, outputs, projection, rows)


def _outputs(case: Case, mean: Array, deviation: Array, dual_unit: float) -> Outputs:
    """Each column is scaled by its own deviation, but by no less than is typical of its field: noise stays small."""
    n_bus, widths = case.n_bus, output_widths(network_of(case))
    mean[: 2 * n_bus] = np.where(np.isnan(mean[: 2 * n_bus]), np.repeat([0.0, 1.0], n_bus), mean[: 2 * n_bus])
    deviation = np.nan_to_num(deviation)
    field = np.repeat(np.arange(len(widths)), list(widths.values()))
    is_voltage, is_dual = (np.isin(list(widths), names)[field] for names in (VOLTAGES, DUALS))
    learned = is_voltage | (deviation > np.where(is_dual, 2e-3, 1e-5))
    typical = np.sqrt(np.bincount(field, deviation**2 * learned) / np.maximum(np.bincount(field, learned), 1))
    spread = np.maximum(np.maximum(deviation, 0.5 * typical[field]), 1e-6)
    return Outputs(mean, spread, np.flatnonzero(learned), np.array([dual_unit]))
