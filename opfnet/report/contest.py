"""Running the methods on the same scenarios."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import opfnet
from opfnet.errors import InputError, require_choice, require_count
from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.frames import scenario_index
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.solution import Solution
from opfnet.parallel import count_workers
from opfnet.report import environment
from opfnet.report.comparison import Comparison
from opfnet.report.metrics import score, summarise
from opfnet.report.published import published_figures
from opfnet.solving import require_model

EXACT = ("ac", "ipopt")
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

    model: gives "nn", the base points of "qcac" and "tangent", and a start for "ac". Its rivals get rows as well.
    methods: the rows to run, such as ["qcac", "soc", "qcac (nominal optimum)"]. By default all that take the case.
    drawn: how many draws `scenarios` were chosen from, if infeasible ones have been left out.
    """
    scenarios = check_scenarios(require_case(case), scenarios)
    drawn = len(scenarios) if drawn is None else require_count("drawn", drawn, len(scenarios))
    entries, notes = _choose(case, model, methods), []
    if methods is None and "sdp" not in entries:
        notes.append(f"sdp is left out above {SDP_BUSES} buses unless it is named in the methods.")
    effort: dict[str, Any] = {"workers": workers, "progress": progress}
    aside = effort | {"progress": None if progress else progress}  # a short step needs no bar of its own

    verdicts = opfnet.solve(case, scenarios, **effort)
    scenarios = replace(scenarios, index=scenario_index(verdicts))
    feasible, infeasible = (np.flatnonzero(verdicts.status == status) for status in ("optimal", "infeasible"))
    if not len(feasible):
        raise InputError(f"scenarios: expected at least one that is feasible, got none among {len(scenarios):,}")
    exact, timed = verdicts[feasible], infeasible[:TIMED_INFEASIBLE]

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
        repaired = solution if options["method"] in EXACT else opfnet.repair(solution, **aside)
        solutions[label], scores[label] = solution, score(solution, repaired, exact)
        rows[label] = summarise(scores[label], solution, exact) | {"time_infeasible_ms": 1e3 * refusing}

    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("method")
    for speed, time in (("speedup", "time_ms"), ("speedup_infeasible", "time_infeasible_ms")):
        table[speed] = table[time].get("ipopt", np.nan) / table[time]
    return Comparison(
        table=table,
        details=pd.concat(scores, names=["method"]),
        solutions=solutions,
        exact=exact,
        drawn=drawn,
        undecided=len(scenarios) - len(feasible) - len(infeasible),
        timed_infeasible=len(timed),
        learned=model is not None,
        history={name: list(map(float, loss)) for name, loss in (getattr(model, "history", None) or {}).items()},
        published=published_figures(case, scenarios),
        notes=notes,
        versions=environment.versions(),
        hardware=environment.hardware() | {"workers": count_workers(workers)},
    )


def _run(case: Case, scenarios: Scenarios, options: dict[str, Any]) -> Solution:
    if options["method"] in ("ac", "nn"):
        opfnet.solve(case, scenarios[:WARM_UP], **options | {"progress": False})
    return opfnet.solve(case, scenarios, **options)


def _choose(case: Case, model: Any, methods: str | Iterable[str] | None) -> dict[str, dict[str, Any]]:
    """The rows of the table, each with its options for `solve`."""
    require_model(model, case)
    learned = {
        "ac (learned start)": {"method": "ac", "model": model},
        "nn": {"method": "nn", "model": model},
    }
    rivals = (getattr(model, "rivals", None) or {}) | {"nominal optimum": None}
    entries: dict[str, dict[str, Any]] = {
        "ipopt": {"method": "ipopt"},
        "ac": {"method": "ac"},
        **({} if model is None else learned),
        "qcac": {"method": "qcac", "model": model},
        **{
            f"qcac ({name})": {"method": "qcac", "model": rival} for name, rival in rivals.items() if rival is not model
        },
        "qcac (published split)": {"method": "qcac", "model": model, "split": "published"},
        "tangent": {"method": "tangent", "model": model},
        **{method: {"method": method} for method in ("soc", "sdp", "dc")},
    }
    if methods is None:
        return {label: options for label, options in entries.items() if label != "sdp" or case.n_bus <= SDP_BUSES}
    named = methods.split(",") if isinstance(methods, str) else list(methods) if isinstance(methods, Iterable) else []
    if not named:
        raise InputError(f"methods: expected some of {', '.join(entries)}, got {methods!r}")
    noun = "methods" if model is not None else "methods (without model=)"
    return {label: entries[label] for label in (require_choice(noun, name, entries) for name in named)}
