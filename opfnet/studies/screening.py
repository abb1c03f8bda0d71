"""Does a dispatch hold if an element trips? A power flow for each outage, and the limits that it breaks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from opfnet.grid.batch import case_of, check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.layout import CONVERGED
from opfnet.methods.flow.outages import Before, Outage, States
from opfnet.methods.flow.solver import Start, chunk_size, stored_start
from opfnet.run.dispatching import checked_dispatch, with_any_costs
from opfnet.run.pipeline import Workers
from opfnet.run.power_flow import checked_rule, for_each_dispatch
from opfnet.studies.inputs import as_scenarios
from opfnet.studies.limits import with_limits, within
from opfnet.studies.outages import KINDS, chosen_outages
from opfnet.studies.screening_limits import Limits, emergency_limits
from opfnet.studies.screening_report import Screening, Setup
from opfnet.studies.screening_tally import Findings, Tally, findings

INTACT = "none"  #: the label of the state before any outage


def screen(
    case: Case,
    scenario: Any = None,
    *,
    dispatch: Any = None,
    rating: str | float = "A",
    vm_margin: float = 0.0,
    branches: Any = None,
    generators: Any = None,
    dc_lines: Any = None,
    outages: Any = None,
    slack: str = "shared",
    q_limits: bool = True,
    workers: int | None = None,
    progress: bool | None = None,
) -> Screening:
    """Take each element out in turn at a fixed dispatch, and list the ratings and voltage limits that then break.

    scenario: Scenarios or a table. With several rows, such as the hours of a year, every outage is tried in each.
    dispatch: as for `power_flow`: a Solution or set points, one for all rows or one for each. By default the case's.
    rating: "A", "B", "C", or a factor on the normal rating. A branch without that rating keeps to the next lower.
    vm_margin: p.u. by which a voltage may leave its normal range.
    branches, generators, dc_lines: ids or names to take out, or "all". Without any outage, all that is in service.
    outages: of several elements at once, as [{"branches": [7, 8]}, ...], or as a dict of those by name.
    slack, q_limits: how the units respond, as for `power_flow`.
    """
    stated, (case, assumed) = case, with_limits(with_any_costs(case))
    rule, limits = checked_rule(slack, q_limits, dispatch), emergency_limits(case, rating, vm_margin)
    if scenario is not None:
        scenario = check_scenarios(case, as_scenarios("scenario", scenario, case, "pd", over_time=False)).copy()
        scenario = within(case, stated, scenario)
    given = checked_dispatch(case, dispatch, scenario)
    scenarios, singles = (
        for_each_dispatch(scenario, given),
        dict(zip(KINDS, (branches, generators, dc_lines), strict=True)),
    )
    chosen = chosen_outages(_with_all_that_runs(case, scenarios), singles, outages)
    setup = Setup(given, scenarios, rule, limits, [INTACT, *chosen], [Outage(), *chosen.values()], assumed)
    tally = Tally(len(limits.bound), len(setup.outages), setup.n_period)
    total = setup.n_period * len(setup.outages)
    with closing(
        Workers(workers, None, progress).map(partial(_screened, setup), _jobs(setup), "outages", total)
    ) as done:
        for found in done:
            tally.add(found)
    return Screening(setup, tally)


def _with_all_that_runs(case: Case, scenarios: Scenarios | None) -> Case:
    """The case in which is on whatever is on in any scenario."""
    switches: dict[str, Any] = {
        name: on.any(axis=0) for name, on in (scenarios.given() if scenarios else {}).items() if name.endswith("_on")
    }
    return case_of(case, replace(scenarios[0], **switches)) if scenarios and switches else case


class _Job(NamedTuple):
    period: int
    limits: Limits
    before: Before
    intact: States
    measures: Array  #: of the intact grid
    rows: Array  #: of the outages
    steps: int  #: for the bar, which also counts the outages that are passed over


def _jobs(setup: Setup) -> Iterator[_Job]:
    """A period whose own power flow fails has nothing to screen, and nor has an element that is out in it."""
    size, last = chunk_size(setup.case), setup.case.built(stored_start)
    for period in range(setup.n_period):
        before = setup.before(period)
        intact = before.after([Outage()], setup.dispatch.take(slice(period, period + 1)).start or last)
        limits = setup.limits.of(before.batch)
        job = partial(_Job, period, limits, before, intact, limits.measure(intact)[0])
        rows = _happening(before, setup.outages) if intact.outcome[0] == CONVERGED else np.zeros(0, int)
        last = Start(intact.va, intact.vm) if len(rows) else last
        yield job(np.zeros(1, int), len(setup.outages) - len(rows))
        # Lanes wait for the slowest among them, so outages of a like weight go together.
        rows = rows[np.argsort(_carried(intact, setup.outages)[rows], kind="stable")]
        is_plain = np.array([before.is_plain(setup.outages[row]) for row in rows], bool)
        for alike in (rows[is_plain], rows[~is_plain]):
            for first in range(0, len(alike), size):
                yield job(some := alike[first : first + size], len(some))


def _happening(before: Before, outages: list[Outage]) -> Array:
    on, n_gen = before.task.roles.on[0].tolist(), before.case.n_gen
    running = before.batch.branch_on[0].tolist(), on[:n_gen], on[2 * n_gen :]
    return np.flatnonzero(
        [any(runs[row] for runs, rows in zip(running, outage, strict=True) for row in rows) for outage in outages]
    )


def _carried(intact: States, outages: list[Outage]) -> Array:
    by_branch, by_unit = (
        np.abs(intact.flow[0]).reshape(4, -1).max(axis=0).tolist(),
        np.abs(intact.quantities[0]).tolist(),
    )
    return np.array(
        [sum(by_branch[k] for k in out.branches) + sum(by_unit[k] for k in out.generators) for out in outages]
    )


def _screened(setup: Setup, job: _Job) -> tuple[int, Findings]:
    intact = job.intact
    if not job.rows[0]:
        return job.steps, findings(job.limits, job.period, job.rows, job.before, intact, intact, None)
    states = job.before.after([setup.outages[row] for row in job.rows], Start(intact.va, intact.vm, intact.regime))
    return job.steps, findings(job.limits, job.period, job.rows, job.before, intact, states, job.measures)
