"""A long profile, window by window."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.mip.commitment import INSTANT
from opfnet.studies.commitment.fleet import Fleet, State, make_fleet
from opfnet.studies.commitment.result import Commitment
from opfnet.studies.commitment.search import Choice, Search
from opfnet.studies.commitment.window import Window
from opfnet.studies.inputs import rows_of
from opfnet.support.errors import InputError, require_number, require_options
from opfnet.support.parallel import progress_bar

MOST_CELLS = 2_000_000  #: units times periods in one window


class Settings(NamedTuple):
    gap: float = 0.02
    window: float = 24.0  #: hours
    look_ahead: float = 12.0
    time_limit: float = 5.0  #: seconds of processor time for the roundings, and again for closing a window's gap
    must_run: Any = ()


def commit_units(
    case: Case, scenarios: Scenarios, hours: Array, options: Any = True, progress: bool | None = None
) -> Commitment:
    """For checked scenarios that last `hours` each. `options` is True, or a mapping with any of `Settings`."""
    settings = _settings(options)
    fleet = make_fleet(case, scenarios, hours, rows_of("must_run", settings.must_run, case.generators).astype(int))
    n, first, state, windows = len(hours), 0, None, []
    spare = 0.0  # $ by which the windows so far have beaten the gap
    on, corrected = np.zeros((len(fleet.units), n), bool), np.zeros(n, bool)
    with progress_bar("commitment", n, progress, " periods") as advance:
        while first < n and len(fleet.units):
            last, end = (_after(fleet, first, settings.window + ahead) for ahead in (0, settings.look_ahead))
            last = n if end == n else last
            if (cells := (end - first) * fleet.case.n_gen) > MOST_CELLS:
                raise InputError(f"window: expected at most {MOST_CELLS:,} units times periods in one, got {cells:,}")
            search, choice = _commit_window(fleet, slice(first, end), state, settings, spare)
            # The prices of what cannot be served are in neither the cost nor its share of the gap.
            share = abs(choice.cost) / max(abs(choice.cost) + choice.objective - choice.cost, 1e-9)
            kept, missed = last - first, max(choice.objective - search.bound, 0) * share
            spare = max(spare + settings.gap * abs(choice.cost) - missed, 0)
            on[:, first:last], corrected[first:last] = choice.on[:, :kept], search.corrected[:kept]
            windows.append((fleet.order[first], kept, choice.cost, choice.cost - missed))
            age, energy = _ages(fleet, on, slice(first, last), state), search.mip.values("energy", choice.x)
            state = State(on[:, last - 1], age, choice.found.pg[:, kept - 1], energy[:, kept - 1])
            advance(last - first)
            first = last
    return Commitment.of(case, scenarios, fleet, on, corrected, np.reshape(windows, (-1, 4)))


def _settings(options: Any) -> Settings:
    if not (isinstance(options, Mapping) or (isinstance(options, bool | np.bool_) and options)):
        raise InputError(f"commit: expected True, or options such as {{'gap': 0.001}}, got {options!r:.60}")
    given = dict(options) if isinstance(options, Mapping) else {}
    require_options("commit", given, Settings._fields)
    ranges = {"gap": (0, 1), "window": (1e-3,), "look_ahead": (0,), "time_limit": (0,)}
    return Settings(
        **given | {name: require_number(name, given[name], *ranges[name]) for name in given.keys() & ranges}
    )


def _after(fleet: Fleet, first: int, hours: float) -> int:
    """The first period that begins at least so long after `first` does."""
    return int(np.searchsorted(fleet.clock[:-1], fleet.clock[first] + hours - INSTANT))


def _ages(fleet: Fleet, on: Array, periods: slice, state: State | None) -> Array:
    """At the end of these periods. The state in which a unit began the profile has lasted for ever."""
    first, end = periods.start, fleet.clock[periods.stop]
    switched = on[:, periods] != np.c_[on[:, first] if state is None else state.on, on[:, first : periods.stop - 1]]
    since = np.where(switched, fleet.clock[periods], -np.inf).max(axis=1)
    return end - np.maximum(since, -np.inf if state is None else fleet.clock[first] - state.age)


def _commit_window(
    fleet: Fleet, periods: slice, state: State | None, settings: Settings, spare: float
) -> tuple[Search, Choice]:
    """Limits that change from period to period may leave a unit no way to keep its ramp. They then outrank it."""
    for ramps in (True, False):
        search = Search(Window(fleet, periods, state, ramps), settings.time_limit)
        if choice := search.run(settings.gap, spare):
            return search, choice
    raise RuntimeError(f"HiGHS found no commitment from period {periods.start + 1} on")
