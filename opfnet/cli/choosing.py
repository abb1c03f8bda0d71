"""How the commands of studies are told one scenario of a table, and lists of ids."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import opfnet
from opfnet.cli.options import spelling
from opfnet.support.errors import InputError

if TYPE_CHECKING:
    from opfnet.grid.case import Case
    from opfnet.grid.scenarios import Scenarios

OneOf = Annotated[Path | None, Option(help="A table of scenarios, of which one is studied.")]
Row = Annotated[str | None, Option(help="Its row: a label, such as a time, or peak for the highest load.")]


def chosen_row(case: "Case", loads: Path | None, label: str | None, **stated: str | None) -> "Scenarios | None":
    import pandas as pd

    stated = spelling(loads is not None, **stated)
    if loads is None:
        if label is not None:
            raise InputError("--row: expected it with --loads, got no table")
        return None
    scenarios = opfnet.read_scenarios(loads, case, **stated)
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


def ids_in(text: str | None) -> list[str] | str | None:
    if text is None or text.strip().lower() == "all":
        return text
    return [id_ for id_ in text.replace(";", ",").split(",") if id_.strip()]
