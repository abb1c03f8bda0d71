"""The least-cost change from a market schedule to a dispatch that the grid can carry."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pandas import DataFrame

import opfnet
from opfnet.grid.answers import Answers
from opfnet.grid.batch import Batch, check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array
from opfnet.io.tables.bids import read_bids
from opfnet.io.tables.stated import Stated
from opfnet.methods.registry import require_method
from opfnet.results.solution import Solution
from opfnet.run.dispatching import by_unit, common_index, less_storage, repeated, storage_beside, with_any_costs
from opfnet.run.pipeline import Chunk
from opfnet.run.solving import prepare
from opfnet.studies.bids import Bids, Redispatched, priced, with_bids, with_two_segments
from opfnet.studies.inputs import as_profile, without_costs
from opfnet.studies.limits import with_limits, within
from opfnet.studies.profiles import step_hours
from opfnet.studies.redispatch_report import Redispatch
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike

VOLUMES = ("up_max", "down_max")
UNLIMITED = 1e12  #: MW


def redispatch(
    case: Case,
    schedule: Any,
    scenarios: Any = None,
    *,
    up: Any = None,
    down: Any = None,
    up_max: Any = None,
    down_max: Any = None,
    bids: PathLike | None = None,
    hours: Any = None,
    method: str = "ac",
    controls: Any = None,
    continuous: bool = False,
    workers: int | None = None,
    progress: bool | None = None,
    decimal: str | None = None,
    sep: str | None = None,
    unit: str | None = None,
    encoding: str | None = None,
) -> Redispatch:
    """Change each hour of a schedule at the least cost, so that it covers the losses and keeps every limit.

    schedule: MW of each unit: a Solution, an array, a dict, Series or DataFrame by id or name, or the path of a table.
    scenarios: the demand, availability and outages of those hours: Scenarios, a DataFrame of MW, or the path of a
        table. By default those of a Solution that is the schedule, or else the case's own.
    up: $/MWh that a unit is paid for more. By default its marginal cost at the schedule and a tenth.
    down: $/MWh that it pays back for less; negative if it must be paid. By default a tenth below its marginal cost.
    up_max, down_max: MW that it offers each way. By default all of its range.
        Each of these four is one number, or given like a schedule, for some units or all, in one row or each.
    bids: in their place, the path of a table with a row for each generator and any of these four as columns.
    hours: how long a row lasts; by default as its timestamps say, or an hour.
    method: "ac" or "ipopt". `controls`, `continuous`, `workers` and `progress` are as for `solve`.
    decimal, sep, unit, encoding: how the tables of the schedule and the scenarios are written.
    """
    if not require_method(method).is_exact:
        raise InputError(f"method: expected an exact one for a redispatch, 'ac' or 'ipopt', got {method!r}")
    limited, assumed = require_case(case).built(with_limits)
    spelling = {"decimal": decimal, "sep": sep, "unit": unit, "encoding": encoding}
    if isinstance(market := schedule, Solution):
        scenarios, schedule = market.scenarios if scenarios is None else scenarios, _dispatch_of(case, market)
    scenarios, schedule = _read(case, scenarios, schedule, spelling)
    scenarios = less_storage(case, scenarios, storage_beside(market, scenarios))
    scenarios = None if scenarios is None else within(limited, case, scenarios)
    offers = {"up": up, "down": down, "up_max": up_max, "down_max": down_max}
    for name, values in ({} if bids is None else read_bids(bids, case)).items():
        if offers[name] is not None:
            raise InputError(f"{name}: expected it once, got it in {bids} too")
        offers[name] = values
    scenarios, offered = _aligned(case, scenarios, {"schedule": schedule} | offers)
    _check(case, scenarios, offered)
    offered = priced(with_any_costs(limited), scenarios, offered)
    lengths = step_hours(hours, scenarios or Scenarios(pd=case.pd))

    options = {
        "method": method,
        "controls": controls,
        "continuous": continuous,
        "workers": workers,
        "progress": progress,
    }
    pipeline = prepare(limited.built(with_two_segments), scenarios and without_costs(case, scenarios), **options)
    found = replace(pipeline, fill=partial(_fill, pipeline.case, pipeline.fill, offered)).gather()
    return Redispatch(Redispatched(found.case, found.scenarios, method, found.answers, offered), lengths, assumed)


def _fill(case: Case, fill: Any, bids: Bids, chunk: Chunk, batch: Batch, answers: Answers) -> None:
    fill(chunk, with_bids(case, batch, bids.take(chunk.rows)), answers)


def _dispatch_of(case: Case, solution: Solution) -> Any:
    if not np.array_equal(solution.case.generators.id, case.generators.id):
        raise InputError(f"schedule: expected a solution with the generators of {case.name}, got one with others")
    for row in np.flatnonzero(~np.atleast_1d(solution.solved))[:1]:
        raise InputError(f"schedule: expected a dispatch, but scenario {row} has none; take s[s.solved]")
    if solution.scenarios is None or solution.scenarios.index is None:
        return solution.pg
    return DataFrame(solution.pg, solution.scenarios.index, case.generators.id)


def _read(case: Case, scenarios: Any, schedule: Any, spelling: dict[str, Any]) -> tuple[Scenarios | None, Any]:
    """The checked scenarios, and the schedule as numbers."""
    is_file = [isinstance(given, str | os.PathLike) for given in (scenarios, schedule)]
    for name in (name for name, value in spelling.items() if value is not None and not any(is_file)):
        raise InputError(f"{name}: expected it with the path of a table, got none")
    if is_file[1]:
        tables = opfnet.read_dispatch(schedule, case, **spelling)
        if "pg" not in tables:
            raise InputError(f"{schedule}: expected the MW of the generators, got {' and '.join(tables)}")
        schedule = tables["pg"]
    if scenarios is not None:
        stated = Stated(**spelling) if is_file[0] else Stated()
        scenarios = check_scenarios(case, as_profile("scenarios", scenarios, case, "pd", stated).scenarios).copy()
    return scenarios, schedule


def _aligned(case: Case, scenarios: Scenarios | None, given: dict[str, Any]) -> tuple[Scenarios | None, Bids]:
    """Scenarios with a row for each hour, or None for one hour of the case itself. What is left out is NaN."""
    columns = dict.fromkeys(given, np.full((1, case.n_gen), np.nan))
    counts, indexes = ({}, {}) if scenarios is None else ({"scenarios": len(scenarios)}, {"scenarios": scenarios.index})
    for name, values in given.items():
        if isinstance(values, str | os.PathLike | bool) or (values is None and name == "schedule"):
            raise InputError(f"{name}: expected numbers, such as a dict by id or name, got {values!r}")
        if values is not None:
            columns[name], indexes[name] = by_unit(case, name, _finite(values) if name in VOLUMES else values)
            counts[name] = len(columns[name])
    n = max(counts.values())
    if set(counts.values()) - {1, n}:
        several = " and ".join(f"{count:,} in {name}" for name, count in counts.items() if count > 1)
        raise InputError(f"expected one row, or one for each hour, got {several}")
    index = common_index({name: index for name, index in indexes.items() if index is not None and len(index) == n})
    if scenarios is not None or n > 1:
        scenarios = replace(repeated(Scenarios(pd=case.pd) if scenarios is None else scenarios, n), index=index)
    volumes = {name: np.where(np.isnan(columns[name]), np.inf, columns[name]) for name in VOLUMES}
    return scenarios, _scheduled(case, scenarios, Bids(**columns | volumes))


def _finite(volumes: Any) -> Any:
    """A volume may be unlimited. What is no number is left to be refused by name."""
    if isinstance(volumes, Mapping):
        return {key: _finite(value) for key, value in volumes.items()}
    with suppress(TypeError, ValueError):
        return np.minimum(volumes, UNLIMITED)
    return volumes


def _scheduled(case: Case, scenarios: Scenarios | None, bids: Bids) -> Bids:
    """A unit that gives no power in any hour need not be named."""
    given = {} if scenarios is None else scenarios.given()
    on, low, high = (
        np.atleast_2d(given.get(name, nominal(case, name))) for name in ("generator_on", "pg_min", "pg_max")
    )
    missing = np.isnan(bids.schedule) & on & ((low != 0) | (high != 0))
    _refuse(case, missing, "its MW in the schedule, which is 0 if it has sold nothing")
    return bids._replace(schedule=np.nan_to_num(bids.schedule))


def _check(case: Case, scenarios: Scenarios | None, bids: Bids) -> None:
    _refuse(case, bids.down > bids.up, "down at or below up, as down is what it pays back for a MWh less")
    _refuse(case, (bids.up_max < 0) | (bids.down_max < 0), "up_max and down_max of 0 MW or more")
    is_priced = scenarios is not None and scenarios.cost_linear is not None
    if not (case.has_costs or case.generators.cost.any() or is_priced):
        movable = case.generators.in_service & (case.generators.pg_min < case.generators.pg_max)
        _refuse(case, np.isnan(bids.up + bids.down) & movable, f"the bids up and down, as {case.name} has no costs")


def _refuse(case: Case, bad: Array, expected: str) -> None:
    for row, unit in np.argwhere(bad)[:1]:
        where = f"generator {case.generators.called([unit])[0]}" + f" in row {row}" * (len(bad) > 1)
        raise InputError(f"{where}: expected {expected}")
