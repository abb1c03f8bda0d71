"""What each bus can take alone, in the worst period of a profile."""

from __future__ import annotations

from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.solver import chunk_size
from opfnet.run.dispatching import checked_dispatch
from opfnet.run.pipeline import Workers
from opfnet.run.power_flow import checked_rule, for_each_dispatch
from opfnet.studies.hosting.each_report import Broken, BusCapacities
from opfnet.studies.hosting.gauges import Limit
from opfnet.studies.hosting.redispatched import with_redispatch
from opfnet.studies.hosting.search import Found, Periods
from opfnet.studies.hosting.shortlist import Shortlist
from opfnet.studies.hosting.sites import Sites
from opfnet.studies.inputs import as_scenarios
from opfnet.studies.limits import within
from opfnet.studies.screening_limits import TOLERANCE
from opfnet.support.parallel import count_workers, in_order, progress_bar

CELLS = 3_000_000  #: periods times limits that are held at a time
ENDLESS = 1e7  #: MW at which the search gives up on a bus that nothing limits, such as that of an external grid


def each_alone(
    sites: Sites,
    profile: Scenarios | None,
    progress: bool | None,
    dispatch: Any = None,
    slack: str = "reference",
    q_limits: bool = True,
    workers: int | None = None,
) -> BusCapacities:
    case, rule, threads = sites.case, checked_rule(slack, q_limits, dispatch), count_workers(workers)
    given = checked_dispatch(case, dispatch, profile, pg=_available(case, profile) if dispatch is None else None)
    profile = for_each_dispatch(profile, given)
    n, nodes = 1 if profile is None else len(profile), network_of(case).node[sites.rows]
    found, broken = Found.capped(np.minimum(sites.caps, ENDLESS) / case.base_mva), dict[Limit, Broken]()
    span, size = max(CELLS // (2 * case.n_bus + 4 * case.n_branch), 1), chunk_size(case) // 2
    groups = [slice(first, first + size) for first in range(0, len(nodes), size)]

    def work(shortlist: Shortlist, group: slice) -> int:
        shortlist.lower(found.take(group), nodes[group], complex(1, sites.q_per_p))
        return len(nodes[group]) * shortlist.periods.batch.n

    with progress_bar("hosting capacity", n * len(nodes), progress, " pairs of bus and period") as advance:
        for first in range(0, n, span):
            rows = slice(first, first + span)
            some = None if profile is None else profile[rows]
            periods = Periods(given.take(rows), some, first, rule, sites.supply, sites.export)
            _note_broken(periods, broken)
            with closing(in_order(partial(work, Shortlist(periods)), groups, threads)) as done:
                for steps in done:
                    advance(steps)
    return BusCapacities(sites, rule, _labels(profile), found, broken)


def each_with_redispatch(
    sites: Sites, profile: Scenarios | None, progress: bool | None, workers: int | None = None
) -> BusCapacities:
    found = with_redispatch(sites, profile, Workers(workers, None, progress))
    return BusCapacities(sites, None, _labels(profile), found, {})


def checked_profile(limited: Case, case: Case, given: Any) -> Scenarios | None:
    if given is None:
        return None
    return within(limited, case, check_scenarios(limited, as_scenarios("scenario", given, case, "pd", False)).copy())


def _labels(profile: Scenarios | None) -> pd.Index | None:
    return None if profile is None else pd.Index(range(len(profile)) if profile.index is None else profile.index)


def _available(case: Case, profile: Scenarios | None) -> Array | None:
    """The set points, if the profile says what some units can give: like the new one, they give all of it."""
    if profile is None or profile.pg_max is None:
        return None
    units = case.generators
    follows = (profile.pg_max != units.pg_max).any(axis=0) | profile.marks("pg_max", units)
    runs = units.in_service | profile.marks("generator_on", units)
    return np.where(follows & runs & np.isfinite(profile.pg_max), profile.pg_max, units.pg)


def _note_broken(periods: Periods, broken: dict[Limit, Broken]) -> None:
    """Both ends of a branch are one limit."""
    columns: dict[Limit, list[int]] = {}
    for column in np.flatnonzero((periods.broken > TOLERANCE).any(axis=0)).tolist():
        columns.setdefault(periods.gauges.limits[column], []).append(column)
    for limit, ends in columns.items():
        excess = periods.broken[:, ends].max(axis=1)
        here = Broken(excess.max(), periods.first + int(excess.argmax()), int((excess > TOLERANCE).sum()))
        before = broken.get(limit, here._replace(periods=0))
        broken[limit] = max(before, here, key=lambda each: each.excess)._replace(periods=before.periods + here.periods)
