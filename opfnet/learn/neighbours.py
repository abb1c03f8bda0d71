"""Sensitivities as training data: the first-order optima of scenarios that lie close to each label."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from opfnet.grid.answers import Point
from opfnet.learn.dataset import Dataset
from opfnet.learn.examples import Examples, Rows, joined, labelled, part_size
from opfnet.methods.gradients.exact import tangents
from opfnet.support.errors import InputError
from opfnet.support.parallel import progress_bar

NEAR = 0.05  #: the distance to a neighbour, in that from the mean demand to a training scenario
MOST = 32  #: neighbours of a label
MOST_VALUES = 100_000_000  #: of all neighbours' targets and features; with many labels each gets fewer


def neighbours(data: Dataset, examples: Examples, seed: int, progress: bool | None) -> Rows:
    """Those of label k are the rows from k·count on. Where there is no derivative they are the label itself."""
    case, rows, random = data.case, examples.rows, np.random.default_rng([seed, 0, 1])
    count = int(np.clip(MOST_VALUES // (rows.targets.size + rows.features.size), 1, MOST))
    loads, mean = rows.batch.load, rows.batch.load.mean(axis=0, dtype=float)
    if not (n_varied := np.count_nonzero(np.ptp(loads, axis=0))):
        raise InputError("sensitivities: expected data in which the demand varies, as they are taken by the demand")
    # So few scenarios span only some directions, so each demand then comes from a scenario of its own.
    is_few = len(loads) < 2 * n_varied

    def parts() -> Iterator[Rows]:
        found = 0
        with progress_bar("sensitivities", len(data), progress) as advance:
            for batch, point in labelled(data, max(part_size(case) // count, 1)):
                picks = random.integers(len(loads), size=(batch.n, count, len(mean) if is_few else 1))
                steps = NEAR * (loads[picks, np.arange(len(mean))] - mean)
                steps *= np.tile(batch.reference >= 0, 2)[:, None]
                change = tangents(case, batch, point, steps)
                exists = np.isfinite(change.injection).all(axis=(1, 2))[:, None, None]
                moved = (at[:, None] + np.where(exists, by, 0) for at, by in zip(point, change, strict=True))
                near = batch.take(np.repeat(np.arange(batch.n), count))
                near = near._replace(load=near.load + (steps * exists).reshape(near.load.shape))
                yield examples.rows_of(near, Point._make(each.reshape(near.n, each.shape[2]) for each in moved))
                found += exists.sum()
                advance(batch.n)
        if not found:
            raise InputError("sensitivities: expected optima with their duals, as opfnet.generate gives; got none")

    return joined(parts(), len(data) * count)
