"""How scenarios become a network's inputs, and how its outputs become a primal-dual point."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np

from opfnet.grid.answers import Point, point_widths
from opfnet.grid.batch import Batch
from opfnet.grid.network import Network
from opfnet.grid.tables import Array

FAR = 1e4  #: p.u.; stands in for an infinite limit
MARGIN = 0.25  #: of the range in the training data; a scenario further outside it is an extrapolation
#: The fields of a Point in the order of a model's outputs, which its file fixes.
VOLTAGES = ("va", "vm")
DUALS = ("price", "vm_dual", "rating_dual", "angle_dual", "row_dual")
OUTPUTS = (*VOLTAGES, "injection", *DUALS)


def describe(batch: Batch) -> list[Array]:
    """All that a scenario can change, as groups of columns. A group that no scenario changes has one row."""
    n_bus = batch.load.shape[1] // 2
    totals = np.stack([batch.load[:, :n_bus].sum(axis=1), batch.load[:, n_bus:].sum(axis=1)], axis=1)
    limits = np.maximum(batch.lower, -FAR), np.minimum(batch.upper, FAR)
    return [batch.load, totals, *limits, batch.cost[:, :, 1], batch.cost[:, :, 2], batch.branch_on.astype(float)]


@dataclass(frozen=True, eq=False)
class Inputs:
    """Statistics of the columns of `describe` in the training data. The network sees those that varied."""

    low: Array
    high: Array
    mean: Array
    spread: Array

    @property
    def varied(self) -> Array:
        return self.high - self.low > 1e-9 * (1 + np.abs(self.high))

    def encode(self, batch: Batch) -> tuple[Array, Array]:
        """Standardised features (n, n_feature), and whether each scenario is unlike the training data."""
        margin, varied = MARGIN * (self.high - self.low) + 1e-6 * (1 + np.abs(self.high)), self.varied
        low, high = self.low - margin, self.high + margin
        features, outside, first = [], np.zeros(batch.n, bool), 0
        for group in describe(batch):
            columns = slice(first, first := first + group.shape[1])
            inside = np.clip(group, low[columns], high[columns])
            outside |= (inside != group).any(axis=1)
            used = np.flatnonzero(varied[columns])
            scaled = (inside[:, used] - self.mean[columns][used]) / self.spread[columns][used]
            features.append(np.broadcast_to(scaled, (batch.n, len(used))))
        return np.hstack(features, dtype=np.float32), outside


@dataclass(frozen=True, eq=False)
class Outputs:
    """The fields of a Point side by side, with duals as asinh(dual / dual_unit) to tame their long tails.

    The network gives, standardised, the `learned` columns: all voltages, and whatever else varied.
    """

    mean: Array  #: (n_column,) NaN for duals that the data lacked
    spread: Array
    learned: Array  #: positions
    dual_unit: Array  #: (1,) $/h for each p.u.

    def decode(self, outputs: Any, network: Network, xp: ModuleType = np) -> Point:
        """`xp` is numpy for an array, and torch for a tensor, whose Point stays on its device."""
        put = partial(xp.asarray, device=outputs.device)
        fields, first = {}, 0
        for name, width in output_widths(network).items():
            columns = slice(first, first := first + width)
            ours = slice(*np.searchsorted(self.learned, [columns.start, columns.stop]))
            learned = self.learned[ours]
            constant = self.mean[columns].copy()
            spread, mean = (put(moment[learned].astype(np.float32)) for moment in (self.spread, self.mean))
            values = outputs[:, ours] * spread + mean
            if name in DUALS:
                constant = np.sinh(constant) * self.dual_unit
                values = xp.sinh(values.clip(-30, 30)) * put(self.dual_unit.copy())
            field = xp.empty((len(outputs), width), dtype=xp.float64, device=outputs.device)
            if len(learned) == width:
                field[:] = values
            else:
                field[:], field[:, put(learned - columns.start)] = put(constant), put(values, dtype=xp.float64)
            fields[name] = field
        return Point(**fields, setting=xp.empty((len(outputs), 0), dtype=xp.float64, device=outputs.device))


def output_widths(network: Network) -> dict[str, int]:
    """The number of columns of each field in `Outputs`, in their order."""
    return {name: point_widths(network)[name] for name in OUTPUTS}


def flatten(point: Point, dual_unit: float) -> Array:
    """The columns of `Outputs`, before they are standardised."""
    fields = {name: getattr(point, name) for name in OUTPUTS}
    return np.hstack([np.arcsinh(values / dual_unit) if name in DUALS else values for name, values in fields.items()])


def fingerprint(features: Array) -> Array:
    """(n,) a number for each row of features, by which a model knows its training scenarios again."""
    digests = (hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in features)
    return np.frombuffer(b"".join(digests), "<i8")
