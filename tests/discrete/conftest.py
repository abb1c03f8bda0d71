from dataclasses import replace

import numpy as np
import pytest

from opfnet.discrete.commitment import load_instance, make_labels, plan_day
from opfnet.discrete.commitment.instance import SERIES


@pytest.fixture(scope="session")
def part_of_day():
    """Some units of a real day, with the series shrunk to their capacity."""
    whole = load_instance("rts_gmlc/2020-07-06")

    def part(seed, n_units, periods):
        day = whole.during(slice(periods)).with_units(np.random.default_rng(seed).choice(73, n_units, replace=False))
        share = day.units.pg_max.sum() / whole.units.pg_max.sum()
        return replace(day, **{name: share * getattr(day, name) for name in SERIES})

    return part


@pytest.fixture(scope="session")
def small_plan(part_of_day):
    return plan_day(part_of_day(1, 12, 12), gap=0)


@pytest.fixture(scope="session")
def small_labels(small_plan):
    return make_labels(small_plan, 12, limit=3, workers=1)
