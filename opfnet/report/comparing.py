"""Running the methods on the same scenarios."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.registry import METHODS
from opfnet.report import environment
from opfnet.report.comparison import Comparison
from opfnet.report.metrics import fallback_share, score, summarise
from opfnet.report.published import SPLIT, beside, published_figures
from opfnet.report.timing import Run, run_timed, speedup
from opfnet.results.frames import scenario_index
from opfnet.results.solution import Solution
from opfnet.run.repairing import repair
from opfnet.run.solving import solve
from opfnet.run.starting import require_model
from opfnet.support.errors import InputError, require_choice, require_count, require_number
from opfnet.support.parallel import count_workers

YARDSTICK = "ipopt"  #: the first row, and the one that speeds are measured against
SDP_BUSES = 300  #: above this, "sdp" takes seconds for each scenario and runs only when it is asked for
TIMED_INFEASIBLE = 20  #: infeasible scenarios on which each method is timed
TIME_BUDGET = 30.0  #: seconds for each method
INFEASIBLE_SHARE = 0.25  #: of that budget, which a method gets again for the infeasible scenarios


class Measured(NamedTuple):
    """All that is known of one row."""

    run: Run  #: on the feasible scenarios
    refusing: Run | None  #: on the infeasible ones
    scores: pd.DataFrame  #: a row for each scenario of `run`
    names_solver: bool


def compare(
    case: Case,
    scenarios: Scenarios,
    *,
    model: Any = None,
    methods: str | Iterable[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    drawn: int | None = None,
    time_budget: float | None = TIME_BUDGET,
) -> Comparison:
    """Score methods against the AC optimum on the feasible scenarios, and time them on the infeasible ones too.

    model: gives "nn", the base points of "qcac" and "tangent", and a start for "ac". Its baselines get rows as well.
        Scenarios that it was trained on are refused.
    methods: the rows to run, such as ["qcac", "soc", "qcac (nominal optimum)"]. By default all that take the case.
    drawn: how many draws `scenarios` were chosen from, if infeasible ones have been left out.
    time_budget: seconds for each method, or None. A slower one gets a random part of the scenarios.
    workers: threads for the optima and the repairs. The methods themselves are timed on one.
    """
    scenarios = check_scenarios(require_case(case), scenarios)
    drawn = len(scenarios) if drawn is None else require_count("drawn", drawn, len(scenarios))
    budget = np.inf if time_budget is None else require_number("time_budget", time_budget)
    require_model(model, case)
    if model is not None:
        model.require_unseen(scenarios)
    known, notes = _entries(model), []
    entries = _choose(case, known, methods, "methods" if model is not None else "methods (without model=)")
    if methods is None and "sdp" not in entries:
        notes.append(f"sdp is left out above {SDP_BUSES} buses unless it is named in the methods.")
    aside = None if progress else progress  # a short step needs no bar of its own

    verdicts = solve(case, scenarios, workers=workers, progress=progress)
    scenarios = replace(scenarios, index=scenario_index(verdicts))
    feasible, infeasible = (np.flatnonzero(verdicts.status == status) for status in ("optimal", "infeasible"))
    if not len(feasible):
        raise InputError(f"scenarios: expected at least one that is feasible, got none among {len(scenarios):,}")
    exact, timed = verdicts[feasible], infeasible[:TIMED_INFEASIBLE]

    def measured(label: str) -> Measured:
        options, refusing = known[label], None
        run = run_timed(case, scenarios[feasible], options, budget, label, progress)
        if len(timed) and label in entries:
            refusing = run_timed(case, scenarios[timed], options, INFEASIBLE_SHARE * budget, label, aside)
        if len(run.rows) < len(exact):
            notes.append(f"{label} got {len(run.rows):,} of the {len(exact):,} scenarios in its {budget:g} s.")
        solution = run.solution
        repaired = solution if METHODS[solution.method].is_exact else repair(solution, workers=workers, progress=aside)
        return Measured(run, refusing, score(solution, repaired, exact[run.rows]), "solver" in options)

    found = {}
    for label in entries:
        try:
            found[label] = measured(label)
        except InputError as error:
            if methods is not None:
                raise
            notes.append(f"{label} is left out: {error}.")

    published, ours = published_figures(case, scenarios), found
    if published is not None and "qcac" in found and SPLIT not in found:
        # The published figure is of another convex model, so ours never stands beside it alone.
        ours = found | {SPLIT: measured(SPLIT)}
    shared = min((each.run.rows for each in found.values()), key=len)
    return Comparison(
        table=_table(found, exact),
        common=_table(found, exact, shared),
        details=pd.concat({label: each.scores for label, each in found.items()}, names=["method"]),
        solutions={label: each.run.solution for label, each in found.items()},
        exact=exact,
        positions={label: each.run.rows for label, each in found.items()},
        time_budget=None if budget == np.inf else budget,
        drawn=drawn,
        undecided=len(scenarios) - len(feasible) - len(infeasible),
        timed_infeasible=len(timed),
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
    for label, (whole, refusing, scores, names_solver) in found.items():
        run = runs[label]
        rows[label] = {
            "scenarios": len(run.rows),
            **summarise(scores[np.isin(whole.rows, run.rows)], run.solution, exact[run.rows]),
            "fallback_share": np.nan if names_solver else fallback_share(run.solution),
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


def _entries(model: Any) -> dict[str, dict[str, Any]]:
    """Every row that a table may have, with its options for `solve`. A method's variants follow it."""
    variants: dict[str, dict[str, dict[str, Any]]] = {"qcac": {"clarabel": {"model": model, "solver": "clarabel"}}}
    if model is not None:
        baselines = model.rivals | {"nominal optimum": None}
        variants["ac"] = {"learned start": {"model": model}}
        variants["qcac"] |= {name: {"model": baseline} for name, baseline in baselines.items()}
    variants["qcac"]["published split"] = {"model": model, "solver": "clarabel", "split": "published"}
    entries: dict[str, dict[str, Any]] = {}
    for name in sorted(METHODS, key=lambda name: name != YARDSTICK):
        method = METHODS[name]
        if model is not None or not method.needs_model:
            entries[name] = {"method": name, "model": model if method.needs_model or method.needs_base else None}
            entries |= {f"{name} ({label})": {"method": name} | more for label, more in variants.get(name, {}).items()}
    return entries


def _choose(case: Case, entries: dict[str, dict], methods: str | Iterable[str] | None, noun: str) -> dict[str, dict]:
    if methods is None:
        return {label: options for label, options in entries.items() if label != "sdp" or case.n_bus <= SDP_BUSES}
    named = methods.split(",") if isinstance(methods, str) else list(methods) if isinstance(methods, Iterable) else []
    if not named:
        raise InputError(f"methods: expected some of {', '.join(entries)}, got {methods!r}")
    return {label: entries[label] for label in (require_choice(noun, name, entries) for name in named)}
