"""The limits that hold after an outage."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.flow.outages import States
from opfnet.support.errors import InputError, require_choice, require_number

RATINGS = "A", "B", "C"
NAMES = "rating", "vm_min", "vm_max"
TOLERANCE = 1e-4  #: of a rating, or p.u.
WORSE = 1e-2, 2e-3, 2e-3  #: by how much an outage must add to a violation that was there before, to count as its cause


class Limits(NamedTuple):
    """One row of limits: the rating of each branch, then vm_min of each bus, then vm_max.

    A measure breaks its bound by exceeding it. It is a share of a rating, the negative of a voltage, or a voltage.
    """

    case: Case
    rating: Array  #: (2, n_branch) p.u.
    bound: Array  #: (n_limit,)
    kind: Array  #: (n_limit,) position in NAMES
    text: str  #: the ratings and the margin, in words
    lacking: int  #: branches with a normal rating, but not the one that was asked for
    asked: tuple[Any, float]  #: the rating and the margin

    def of(self, batch: Batch) -> Limits:
        """For one scenario, whose ratings and voltage limits are then the normal ones."""
        usual = make_batch(self.case)
        if all(np.array_equal(getattr(batch, name), getattr(usual, name)) for name in NAMES):
            return self
        return emergency_limits(self.case, *self.asked, batch)

    def measure(self, states: States) -> Array:
        """(n, n_limit); NaN at a dead bus."""
        network, n_branch = network_of(self.case), self.case.n_branch
        flow, measures = states.flow.reshape(len(states.flow), 2, 2, -1), np.empty((len(states.flow), len(self.bound)))
        loading, low, high = np.hsplit(measures, [n_branch, n_branch + self.case.n_bus])
        with np.errstate(all="ignore"):  # a flow that diverges may hold anything
            squares = np.einsum("npeb,npeb->neb", flow, flow)
            squares *= self.rating**-2
            if network.limits_current.any():
                squares /= np.where(network.limits_current, states.vm[:, network.ends] ** 2, 1)
            np.sqrt(np.maximum(squares[:, 0], squares[:, 1], out=loading), out=loading)
        high[:] = states.vm
        high[states.batch.reference < 0] = np.nan
        np.negative(high, out=low)
        return measures


def emergency_limits(case: Case, rating: Any, vm_margin: Any, batch: Batch | None = None) -> Limits:
    normal, branches, lacking = (batch or make_batch(case)).row(0), case.branches, 0
    limit = normal.rating.reshape(2, -1)
    margin = require_number("vm_margin", vm_margin, 0, 1)
    if isinstance(rating, str):
        name = require_choice("rating", rating, RATINGS)
        text = f"rating {name}"
        for higher in (branches.rating_b, branches.rating_c)[: RATINGS.index(name)]:
            limit = np.where(np.isnan(higher), limit, higher / case.base_mva)
            lacking = int((np.isnan(higher) & np.isfinite(limit).any(axis=0) & branches.in_service).sum())
    else:
        if isinstance(rating, bool) or not (factor := require_number("rating", rating, 0, 10)):
            raise InputError(f"rating: expected A, B, C or a factor above 0, got {rating!r}")
        text, limit = f"{factor:g} times the normal rating", factor * limit
    text += f", and the normal voltage limits{f' widened by {margin:g} p.u.' if margin else ''}"
    bound = np.r_[np.ones(case.n_branch), margin - normal.vm_min, normal.vm_max + margin]
    kind = np.repeat([0, 1, 2], [case.n_branch, case.n_bus, case.n_bus])
    return Limits(case, limit, bound, kind, text, lacking, (rating, vm_margin))
