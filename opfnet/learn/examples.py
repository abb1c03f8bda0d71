"""A data set, or scenarios without labels, as the standardised arrays that training reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.balancing import balance
from opfnet.learn.columns import to_point, to_scenarios
from opfnet.learn.dataset import Dataset
from opfnet.learn.encoding import DUALS, VOLTAGES, Outputs, flatten, output_widths
from opfnet.learn.inputs import Inputs, describe
from opfnet.nn.projection import Projection
from opfnet.nn.projector import injecting
from opfnet.run.starting import nominal_optimum
from opfnet.support.errors import InputError

VALUES_IN_A_PART = 500_000
STIR = 0.1  #: of its range, up to 1 p.u.; how far a unit is moved in a state that stands in for a label

Parts = Callable[[], Iterable[tuple[Batch, Point]]]


class Rows(NamedTuple):
    features: Array  #: (n, n_feature)
    targets: Array  #: (n, n_learned)
    void: Array  #: (n, n_zero_injection)
    batch: Batch  #: in single precision
    codes: Array  #: (n, rank) the targets in the basis of a `LowRank` learner

    def take(self, chosen: Array | slice) -> Rows:
        return Rows._make(each.take(chosen) if isinstance(each, Batch) else each[chosen] for each in self)


@dataclass(frozen=True, eq=False)
class Examples:
    case: Case
    inputs: Inputs
    outputs: Outputs
    projection: Projection
    rows: Rows

    def rows_of(self, batch: Batch, point: Point | None) -> Rows:
        return _rows(self.inputs, self.outputs, self.projection, batch, point)


class _Moments:
    """Running statistics of columns, over the values that are not NaN."""

    def __init__(self) -> None:
        self.parts: list[Array] = []

    def add(self, values: Array) -> None:
        unknown = np.isnan(values)
        count, filled = len(values) - unknown.sum(axis=0), np.where(unknown, 0, values)
        mean = filled.sum(axis=0) / np.maximum(count, 1)
        filled -= mean
        filled[unknown] = 0
        squares = np.einsum("ij,ij->j", filled, filled)
        self.parts.append(np.stack([count, mean, squares, np.fmin.reduce(values), np.fmax.reduce(values)]))

    def result(self) -> tuple[Array, Array, Array, Array]:
        """The least, the largest, the mean and the standard deviation; NaN for a column without values."""
        count, means, squares, low, high = np.stack(self.parts, axis=1)
        total = np.where(count.sum(axis=0) > 0, count.sum(axis=0), np.nan)
        mean = (count * means).sum(axis=0) / total
        variance = (squares + count * (means - mean) ** 2).sum(axis=0) / total
        return np.fmin.reduce(low), np.fmax.reduce(high), mean, np.sqrt(variance)


def part_size(case: Case) -> int:
    return max(VALUES_IN_A_PART // case.n_bus, 1)


def labelled(data: Dataset, size: int) -> Iterator[tuple[Batch, Point]]:
    for columns in data.in_parts(size):
        yield make_batch(data.case, to_scenarios(data.case, columns)), to_point(data.case, columns)


def stand_ins(case: Case, scenarios: Scenarios, seed: int) -> Iterator[tuple[Batch, Point]]:
    """Power flows from stirred copies of the case's own optimum. They show how states vary, but not which is cheap."""
    optimum, random, size = case.built(nominal_optimum), np.random.default_rng([seed]), part_size(case)
    for first in range(0, len(scenarios), size):
        batch = make_batch(case, scenarios[first : first + size])
        va, vm, injection = (np.repeat(values, batch.n, axis=0) for values in optimum[:3])
        reach = STIR * np.minimum(batch.upper - batch.lower, 1)
        injection = np.nan_to_num(injection) + reach * random.normal(size=injection.shape)
        va, vm = np.nan_to_num(va), np.nan_to_num(vm, nan=1)
        balance(case, batch, (va, vm, injection), np.arange(batch.n), steps=4)
        yield batch, Point.unknown(network_of(case), batch.n, va=va, vm=vm, injection=injection)


def prepare(case: Case, parts: Parts, n: int, is_primal: bool = False) -> Examples:
    """Read the `n` rows twice: for the statistics, and then to standardise them.

    is_primal: the outputs are all voltages and injections, whether they vary or not, and no duals.
    """
    of_inputs, of_outputs, injected = _Moments(), _Moments(), injecting(case, make_batch(case))[0]
    dual_unit, most_out = 0.0, np.zeros(2)
    for batch, point in parts():
        dual_unit = dual_unit or typical_price(point)
        columns, out = describe(case, batch)
        of_inputs.add(columns)
        of_outputs.add(flatten(point, dual_unit))
        injected = injected | (injecting(case, batch) & (batch.reference >= 0)).any(axis=0)
        most_out = np.maximum(most_out, out.max(axis=0))
    inputs = Inputs(case, *of_inputs.result(), most_out)
    if not inputs.varied.any():
        raise InputError(f"expected scenarios that differ from each other to train on, got {n} equal ones")
    outputs = _outputs(case, *of_outputs.result()[2:], dual_unit, is_primal)
    projection = Projection(case, np.flatnonzero(~injected))
    rows = joined((_rows(inputs, outputs, projection, *part) for part in parts()), n)
    return Examples(case, inputs, outputs, projection, rows)


def typical_price(point: Point) -> float:
    """$/h for each p.u."""
    prices = np.abs(point.price[:, : point.va.shape[1]])
    return max(float(np.median(prices[prices > 0])), 1e-6) if (prices > 0).any() else 1.0


def _rows(inputs: Inputs, outputs: Outputs, projection: Projection, batch: Batch, point: Point | None) -> Rows:
    targets = none = np.empty((batch.n, 0), np.float32)
    if point is not None:
        learned = outputs.learned
        targets = (flatten(point, outputs.dual_unit[0]).take(learned, axis=1) - outputs.mean[learned]) / outputs.spread[
            learned
        ]
        targets = np.nan_to_num(targets.astype(np.float32), copy=False)
    single = Batch._make(each.astype(np.float32) if each.dtype == float else each for each in batch)
    return Rows(inputs.encode(batch)[0], targets, projection.void_rows(batch), single, none)


def joined(parts: Iterable[Rows], n: int) -> Rows:
    """One part is held at a time. A field of the batch that all scenarios share keeps its single row."""
    wholes: list[Any] = []
    first, names = 0, ("features", "targets", "void", *Batch._fields, "codes")
    for part in parts:
        fields, end = (*part[:3], *part.batch, part.codes), first + part.batch.n
        wholes = wholes or [values[:1] for values in fields]
        for k, (name, values) in enumerate(zip(names, fields, strict=True)):
            is_shared = name in Batch._fields[1:] and len(wholes[k]) == len(values) == 1 and (wholes[k] == values).all()
            if not is_shared:
                wholes[k] = wholes[k] if len(wholes[k]) == n else np.repeat(wholes[k], n, axis=0)
                wholes[k][first:end] = values
        first = end
    return Rows(wholes[0], wholes[1], wholes[2], Batch._make(wholes[3:-1]), wholes[-1])


def _outputs(case: Case, mean: Array, deviation: Array, dual_unit: float, is_primal: bool) -> Outputs:
    """Each column is scaled by its own deviation, but by no less than is typical of its field: noise stays small."""
    n_bus, widths = case.n_bus, output_widths(network_of(case))
    mean[: 2 * n_bus] = np.where(np.isnan(mean[: 2 * n_bus]), np.repeat([0.0, 1.0], n_bus), mean[: 2 * n_bus])
    deviation = np.nan_to_num(deviation)
    field = np.repeat(np.arange(len(widths)), list(widths.values()))
    is_voltage, is_dual = (np.isin(list(widths), names)[field] for names in (VOLTAGES, DUALS))
    learned = is_voltage | (deviation > np.where(is_dual, 2e-3, 1e-5))
    typical = np.sqrt(np.bincount(field, deviation**2 * learned) / np.maximum(np.bincount(field, learned), 1))
    spread = np.maximum(np.maximum(deviation, 0.5 * typical[field]), 1e-6)
    if is_primal:
        mean, learned = np.where(is_dual, np.nan, mean), ~is_dual
    return Outputs(mean, spread, np.flatnonzero(learned), np.array([dual_unit]))
