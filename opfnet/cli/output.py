"""What commands print and how they end."""

import json
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from opfnet.cli.options import writable
from opfnet.errors import require_choice

if TYPE_CHECKING:
    from opfnet.studies.study import Study

Out = Annotated[Path | None, typer.Option(help="A folder for the tables and report.html.")]
Format = Annotated[str, typer.Option(help="Of the tables: csv or parquet.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def check_output(out: Path | None, format: str) -> None:
    """Refuse a bad `--out` or `--format` before the work."""
    require_choice("--format", format, ("csv", "parquet"))
    if out is not None:
        writable(out)


def finish(study: "Study", out: Path | None, format: str, as_json: bool) -> NoReturn:
    """Save and print a study, and exit."""
    paths = [] if out is None else study.save(out, format)
    print(json.dumps(plain(study.totals())) if as_json else study)
    if paths and not as_json:
        print(f"Wrote {', '.join(path.name for path in paths)} to {out}")
    raise typer.Exit(0 if study.solved else 1)


def plain(value: Any) -> Any:
    """`value` without arrays, and without NaN, which JSON does not have."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
