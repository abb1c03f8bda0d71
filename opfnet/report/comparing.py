"""Running the methods on the same scenarios."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.dataset import Dataset
from opfnet.report import conditions, environment
from opfnet.report.comparison import Comparison
from opfnet.report.entries import SDP_BUSES, YARDSTICK, all_entries, checked_solutions, choose
from opfnet.report.metrics import fallback_share, is_exact, said, score, summarise, violations
from opfnet.report.published import SPLIT, beside, published_figures
from opfnet.report.timing import Run, run_timed, speedup
from opfnet.results.frames import scenario_index
from opfnet.results.solution import Solution
from opfnet.run.repairing import repair
from opfnet.run.solving import solve
from opfnet.run.starting import require_model
from opfnet.support.errors import InputError, require_count, require_number
from opfnet.support.parallel import count_workers

TIMED_INFEASIBLE = 20  #: infeasible scenarios on which each method is timed
TIME_BUDGET = 30.0  #: seconds for each method
INFEASIBLE_SHARE = 0.25  #: of that budget, which a method gets again for the infeasible scenarios


class Measured(NamedTuple):
    """All that is known of one row."""

    run: Run  #: on the feasible scenarios
    refusing: Run | None  #: on the infeasible ones
    scores: pd.DataFrame  #: a row for each scenario of `run`
    has_one_solver: bool  #: so it cannot fall back


def compare(
    case: Case,
    scenarios: Scenarios | Dataset,
    *,
    model: Any = None,
    solutions: Mapping[str, Solution] | None = None,
    methods: str | Iterable[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    drawn: int | None = None,
    time_budget: float | None = TIME_BUDGET,
) -> Comparison:
    """Score methods against the AC optimum on the feasible scenarios, and time them on the infeasible ones too.

    scenarios: or a Dataset, which also brings its recipe, its number of draws and its infeasible ones.
    model: gives "nn", the base points of "qcac" and "tangent", and a start for "ac". Its baselines get rows as well.
        Scenarios that it was trained on are refused.
    solutions: your own answers to the scenarios by name, as from `opfnet.evaluate`. Each is a row, and the start of
        two more: "qcac (name)" and "ac (name)".
    methods: the rows to run, such as ["qcac", "soc", "qcac (nominal optimum)"]. By default all that take the case.
    drawn: how many draws `scenarios` were chosen from, if infeasible ones have been left out.
    time_budget: seconds for each method, or None. A slower one gets a random part of the scenarios.
    workers: threads for the optima and the repairs. The methods themselves are timed on one.
    """
    case, data = require_case(case), None
    if isinstance(scenarios, Dataset):
        if column := case.difference(scenarios.case):
            raise InputError(f"scenarios: expected a data set of {case.name}, got one whose case differs in {column}")
        data, drawn, scenarios = scenarios, scenarios.drawn if drawn is None else drawn, scenarios.scenarios
    scenarios = check_scenarios(case, scenarios)
    scenarios = replace(scenarios, index=np.arange(len(scenarios))) if scenarios.index is None else scenarios
    drawn = len(scenarios) if drawn is None else require_count("drawn", drawn, len(scenarios))
    budget = np.inf if time_budget is None else require_number("time_budget", time_budget)
    require_model(model, case)
    if model is not None:
        model.require_unseen(scenarios)
    own = checked_solutions(case, scenarios, solutions)
    known, notes = all_entries(model, own), []
    entries = choose(case, known, methods, "methods" if model is not None else "methods (without model=)")
    if methods is None and "sdp" not in entries:
        notes.append(f"sdp is left out above {SDP_BUSES} buses unless it is named in the methods.")
    aside = None if progress else progress  # a short step needs no bar of its own

    verdicts = solve(case, scenarios, workers=workers, progress=progress)
    feasible, infeasible = (np.flatnonzero(verdicts.status == status) for status in ("optimal", "infeasible"))
    if not len(feasible):
        raise InputError(f"scenarios: expected at least one that is feasible, got none among {len(scenarios):,}")
    exact, timed = verdicts[feasible], infeasible[:TIMED_INFEASIBLE]
    set_aside = None if data is None or len(timed) or data.infeasible is None else data.infeasible[:TIMED_INFEASIBLE]

    def run_on(rows: Array, label: str, seconds: float, bar: bool | None) -> Run:
        options = known[label]
        if "solution" in options:
            return Run(np.arange(len(rows)), options["solution"][rows])
        start = {"start": options["start"][rows]} if "start" in options else {}
        return run_timed(case, scenarios[rows], options | start, seconds, label, bar)

    def measured(label: str) -> Measured:
        options, refusing = known[label], None
        run = run_on(feasible, label, budget, progress)
        if len(timed) and label in entries:
            refusing = run_on(timed, label, INFEASIBLE_SHARE * budget, aside)
        elif set_aside is not None and label in entries and not options.keys() & {"solution", "start"}:
            refusing = run_timed(case, set_aside, options, INFEASIBLE_SHARE * budget, label, aside)
        if len(run.rows) < len(exact):
            notes.append(f"{label} got {len(run.rows):,} of the {len(exact):,} scenarios in its {budget:g} s.")
        solution = run.solution
        repaired = solution if is_exact(solution) else repair(solution, workers=workers, progress=aside)
        scores = score(solution, repaired, exact[run.rows])
        return Measured(run, refusing, scores, bool(options.keys() & {"solver", "solution"}))

    found = {}
    for label in entries:
        try:
            found[label] = measured(label)
        except InputError as error:
            if methods is not None or label in own:
                raise
            notes.append(f"{label} is left out: {error}.")

    published, ours = published_figures(case, scenarios), found
    if published is not None and "qcac" in found and SPLIT not in found:
        # The published figure is of another convex model, so ours never stands beside it alone.
        ours = found | {SPLIT: measured(SPLIT)}
    shared = min((each.run.rows for each in found.values()), key=len)
    details = pd.concat({label: each.scores for label, each in found.items()}, names=["method"])
    learned = {label: each.run.rows for label, each in found.items() if model and known[label].get("model") is model}
    novelty = model and pd.Series(model.novelty(exact.scenarios), scenario_index(exact), name="novelty")
    return Comparison(
        table=_table(found, exact),
        common=_table(found, exact, shared),
        details=details,
        violations=violations(details, case.base_mva),
        verdicts=said({label: each.refusing.solution for label, each in found.items() if each.refusing}),
        novelty=novelty,
        by_novelty=conditions.by_novelty(novelty, details, learned) if learned else None,
        own=list(own),
        varied=conditions.measured(case, scenarios),
        recipe=None if data is None else data.recipe,
        training=None if model is None else model.recipe,
        solutions={label: each.run.solution for label, each in found.items()},
        exact=exact,
        positions={label: each.run.rows for label, each in found.items()},
        time_budget=None if budget == np.inf else budget,
        drawn=drawn,
        undecided=len(scenarios) - len(feasible) - len(infeasible),
        timed_infeasible=len(timed if set_aside is None else set_aside),
        learned=model is not None,
        history={name: list(map(float, loss)) for name, loss in ({} if model is None else model.history).items()},
        published=published,
        beside_published=None if published is None else beside(_table(ours, exact), published),
        notes=notes,
        versions=environment.versions(),
        hardware=environment.hardware() | {"workers": count_workers(workers)},
    )


def _table(found: dict[str, Measured], exact: Solution, only: Array | None = None) -> pd.DataFrame:
    """A row for each method, over the feasible scenarios that it got or `only` those at these positions."""
    runs = {label: each.run if only is None else Run(only, each.run.on(only)) for label, each in found.items()}
    rows = {}
    for label, (whole, refusing, scores, has_one_solver) in found.items():
        run = runs[label]
        rows[label] = {
            "scenarios": len(run.rows),
            **summarise(scores[np.isin(whole.rows, run.rows)], run.solution, exact[run.rows]),
            "fallback_share": np.nan if has_one_solver else fallback_share(run.solution),
            "speedup": speedup(run, runs.get(YARDSTICK)),
            "scenarios_infeasible": 0,
            "time_infeasible_ms": np.nan,
            "speedup_infeasible": np.nan,
        }
        if refusing is not None:
            rows[label] |= {
                "scenarios_infeasible": len(refusing.rows),
                "time_infeasible_ms": 1e3 * refusing.solution.time.mean(),
                "speedup_infeasible": speedup(refusing, found[YARDSTICK].refusing if YARDSTICK in found else None),
            }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
