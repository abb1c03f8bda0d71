"""Arguments that several studies take."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from opfnet.errors import InputError
from opfnet.grid.case import Array, Case, Table
from opfnet.grid.scenarios import Scenarios
from opfnet.io.tables import read_table


def as_scenarios(name: str, given: Any, case: Case, quantity: str) -> Scenarios:
    """From Scenarios, the path of a table, or a DataFrame or array of `quantity`. They are not yet aligned."""
    if isinstance(given, str | os.PathLike):
        return read_table(given, case, quantity)
    if isinstance(given, pd.DataFrame | np.ndarray):
        return Scenarios(**{quantity: given})  # type: ignore[arg-type]
    if not isinstance(given, Scenarios):
        raise InputError(f"{name}: expected Scenarios, a DataFrame or the path of a table, got {type(given).__name__}")
    return given


def rows_of(name: str, ids: Any, table: Table) -> Array:
    """The rows, in rising order, that one id or several name."""
    rows = {str(id_).lower(): row for row, id_ in enumerate(table.id.tolist())}
    found = set()
    for id_ in ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]:
        row = rows.get(str(id_).strip().lower().removesuffix(".0"))
        if row is None:
            examples = ", ".join(map(str, table.id[:3]))
            raise InputError(f"{name}: expected {table.noun} ids ({examples} ...), got {id_!r}")
        found.add(row)
    return np.array(sorted(found), int)


def one_row(scenarios: Scenarios, label: str | None) -> Scenarios:
    """The scenario with a label, as it is typed, or for "peak" the one with the highest load."""
    if label is None and len(scenarios) == 1:
        return scenarios
    labels, text = pd.Index(scenarios.index), (label or "").strip()
    matches = labels.astype(str).str.lower() == text.lower()
    if labels.dtype.kind == "M":
        matches |= labels.tz_localize(None) == pd.to_datetime(text, format="ISO8601", errors="coerce")
    if matches.any():
        return scenarios[int(matches.argmax())]
    if text.lower() == "peak" and scenarios.pd is not None:
        return scenarios[int(scenarios.pd.sum(axis=1).argmax())]
    raise InputError(f"--row: expected peak or one of {len(labels):,} labels, such as '{labels[0]}', got {label!r}")
