"""The rows that a comparison may have: the methods, their variants, and the user's own solutions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.methods.registry import METHODS
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_choice

YARDSTICK = "ipopt"  #: the first row, and the one that speeds are measured against
SDP_BUSES = 300  #: above this, "sdp" takes seconds for each scenario and runs only when it is asked for
#: By label, the options of `solve`; or, for a row that is solved already, its "solution".
Entries = dict[str, dict[str, Any]]


def checked_solutions(case: Case, scenarios: Scenarios, solutions: Any) -> dict[str, Solution]:
    """The user's own, by name. Each must answer these very scenarios, whose labels it then takes."""
    solutions = {} if solutions is None else solutions
    if not isinstance(solutions, Mapping):
        raise InputError(f'solutions: expected them by name, as in {{"mine": solution}}, got {solutions!r:.60}')
    batch = make_batch(case, scenarios) if solutions else None
    for name, solution in solutions.items():
        if not isinstance(name, str) or not name.strip() or not isinstance(solution, Solution):
            raise InputError(
                f"solutions: expected a name and a Solution, as from opfnet.evaluate, got {name!r}: {solution!r:.60}"
            )
        if column := case.difference(solution.case) or (solution.case.controls and "its controls"):
            raise InputError(f"solutions: expected {name!r} to be of {case.name}, but its case differs in {column}")
        if len(solution) != len(scenarios):
            raise InputError(f"solutions: expected {len(scenarios):,} scenarios in {name!r}, got {len(solution):,}")
        # Single precision is let pass, as scenarios may have come back from a batch of tensors.
        if not all(
            np.allclose(ours, theirs, 1e-6, 1e-9) for ours, theirs in zip(batch or (), solution.batch, strict=True)
        ):
            raise InputError(f"solutions: expected {name!r} to answer the same scenarios in the same order, got others")
    return {name: replace(solution, case=case, scenarios=scenarios) for name, solution in solutions.items()}


def all_entries(model: Any, solutions: Mapping[str, Solution]) -> Entries:
    """Every row that a table may have. A method's variants follow it, and the user's solutions come last."""
    variants: dict[str, Entries] = {"ac": {}, "qcac": {"clarabel": {"model": model, "solver": "clarabel"}}}
    if model is not None:
        baselines = model.rivals | {"nominal optimum": None}
        variants["ac"] = {"learned start": {"model": model}}
        variants["qcac"] |= {name: {"model": baseline} for name, baseline in baselines.items()}
    variants["qcac"]["published split"] = {"model": model, "solver": "clarabel", "split": "published"}
    entries: Entries = {}
    for name in sorted(METHODS, key=lambda name: name != YARDSTICK):
        method = METHODS[name]
        if model is not None or not method.needs_model:
            entries[name] = {"method": name, "model": model if method.needs_model or method.needs_base else None}
            entries |= {f"{name} ({label})": {"method": name} | more for label, more in variants.get(name, {}).items()}
    for name, solution in solutions.items():
        own: Entries = {name: {"solution": solution}}
        own |= {f"{method} ({name})": {"method": method, "start": solution} for method in ("qcac", "ac")}
        for taken in {label.lower() for label in own} & {label.lower() for label in (*entries, *METHODS)}:
            raise InputError(f"solutions: expected a name of its own, got {name!r}, and {taken!r} is a row already")
        entries |= own
    return entries


def choose(case: Case, entries: Entries, methods: str | Iterable[str] | None, noun: str) -> Entries:
    """The user's solutions are rows whether or not they are named."""
    if methods is None:
        return {label: options for label, options in entries.items() if label != "sdp" or case.n_bus <= SDP_BUSES}
    own = [label for label, options in entries.items() if "solution" in options]
    named = methods.split(",") if isinstance(methods, str) else list(methods) if isinstance(methods, Iterable) else None
    if named is None or not (named or own):
        raise InputError(f"methods: expected some of {', '.join(entries)}, got {methods!r}")
    return {label: entries[label] for label in (*(require_choice(noun, name, entries) for name in named), *own)}
