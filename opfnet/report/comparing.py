"""Running the methods on the same scenarios."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.methods.registry import METHODS
from opfnet.report import environment
from opfnet.report.comparison import Comparison
from opfnet.report.metrics import score, summarise
from opfnet.report.published import SPLIT, beside, published_figures
from opfnet.results.frames import scenario_index
from opfnet.results.solution import Solution
from opfnet.run.repairing import repair
from opfnet.run.solving import solve
from opfnet.run.starting import require_model
from opfnet.support.errors import InputError, require_choice, require_count
from opfnet.support.parallel import count_workers

YARDSTICK = "ipopt"  #: the first row, and the one that speeds are measured against
SDP_BUSES = 300  #: above this, "sdp" takes seconds for each scenario and runs only when it is asked for
TIMED_INFEASIBLE = 20  #: infeasible scenarios on which each method is timed
WARM_UP = 64  #: scenarios that load the compiled code before a method of microseconds is timed


def compare(
    case: Case,
    scenarios: Scenarios,
    *,
    model: Any = None,
    methods: str | Iterable[str] | None = None,
    workers: int | None = None,
    progress: bool | None = None,
    drawn: int | None = None,
) -> Comparison:
    """Score methods against the AC optimum on the feasible scenarios, and time them on the infeasible ones too.

    model: gives "nn", the base points of "qcac" and "tangent", and a start for "ac". Its baselines get rows as well.
        Scenarios that it was trained on are refused.
    methods: the rows to run, such as ["qcac", "soc", "qcac (nominal optimum)"]. By default all that take the case.
    drawn: how many draws `scenarios` were chosen from, if infeasible ones have been left out.
    """
    scenarios = check_scenarios(require_case(case), scenarios)
    drawn = len(scenarios) if drawn is None else require_count("drawn", drawn, len(scenarios))
    require_model(model, case)
    if model is not None:
        model.require_unseen(scenarios)
    known, notes = _entries(model), []
    entries = _choose(case, known, methods, "methods" if model is not None else "methods (without model=)")
    if methods is None and "sdp" not in entries:
        notes.append(f"sdp is left out above {SDP_BUSES} buses unless it is named in the methods.")
    effort: dict[str, Any] = {"workers": workers, "progress": progress}
    # A short step needs no bar of its own.
    aside: dict[str, Any] = effort | {"progress": None if progress else progress}

    verdicts = solve(case, scenarios, **effort)
    scenarios = replace(scenarios, index=scenario_index(verdicts))
    feasible, infeasible = (np.flatnonzero(verdicts.status == status) for status in ("optimal", "infeasible"))
    if not len(feasible):
        raise InputError(f"scenarios: expected at least one that is feasible, got none among {len(scenarios):,}")
    exact, timed = verdicts[feasible], infeasible[:TIMED_INFEASIBLE]

    def scored(solution: Solution) -> pd.DataFrame:
        return score(solution, solution if METHODS[solution.method].is_exact else repair(solution, **aside), exact)

    solutions, scores, rows = {}, {}, {}
    for label, options in entries.items():
        try:
            solution = _run(case, scenarios[feasible], options | effort)
            refusing = _run(case, scenarios[timed], options | aside).time.mean() if len(timed) else np.nan
        except InputError as error:
            if methods is not None:
                raise
            notes.append(f"{label} is left out: {error}.")
            continue
        solutions[label], scores[label] = solution, scored(solution)
        rows[label] = summarise(scores[label], solution, exact) | {"time_infeasible_ms": 1e3 * refusing}

    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    for speed, time in (("speedup", "time_ms"), ("speedup_infeasible", "time_infeasible_ms")):
        table[speed] = table[time].get(YARDSTICK, np.nan) / table[time]
    published = published_figures(case, scenarios)
    if published is not None and "qcac" in rows and SPLIT not in rows:
        # The published figure is of another convex model, so ours never stands beside it alone.
        split = solve(case, scenarios[feasible], **known[SPLIT] | aside)
        rows[SPLIT] = summarise(scored(split), split, exact)
    return Comparison(
        table=table,
        details=pd.concat(scores, names=["method"]),
        solutions=solutions,
        exact=exact,
        drawn=drawn,
        undecided=len(scenarios) - len(feasible) - len(infeasible),
        timed_infeasible=len(timed),
        learned=model is not None,
        history={name: list(map(float, loss)) for name, loss in ({} if model is None else model.history).items()},
        published=published,
        beside_published=None if published is None else beside(pd.DataFrame(rows).T, published),
        notes=notes,
        versions=environment.versions(),
        hardware=environment.hardware() | {"workers": count_workers(workers)},
    )


def _run(case: Case, scenarios: Scenarios, options: dict[str, Any]) -> Solution:
    if METHODS[options["method"]].chunk is None:  # it runs compiled code on whole chunks
        quietly: dict[str, Any] = options | {"progress": False}
        solve(case, scenarios[:WARM_UP], **quietly)
    return solve(case, scenarios, **options)


def _entries(model: Any) -> dict[str, dict[str, Any]]:
    """Every row that a table may have, with its options for `solve`. A method's variants follow it."""
    variants: dict[str, dict[str, dict[str, Any]]] = {"qcac": {}}
    if model is not None:
        baselines = model.rivals | {"nominal optimum": None}
        variants = {"ac": {"learned start": {"model": model}}}
        variants["qcac"] = {name: {"model": baseline} for name, baseline in baselines.items()}
    variants["qcac"]["published split"] = {"model": model, "split": "published"}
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
