"""What commands print and how they end."""

import json
import math
import tempfile
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike, note_input, require_replaceable, writing

if TYPE_CHECKING:
    from opfnet.results.folders import Folder
    from opfnet.studies.study import Study

Out = Annotated[Path | None, typer.Option(help="A folder for the tables and report.html.")]
Format = Annotated[str, typer.Option(help="Of the tables: csv, parquet, or xlsx for one workbook.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def check_file(out: Path, *inputs: PathLike | None) -> None:
    """Refuse a bad `--out` before the work."""
    _note_inputs(inputs)
    require_replaceable(out)
    if out.expanduser().is_dir():
        raise InputError(f"--out: expected the name of a file, got the folder {out}")
    with writing(out):
        folder = out.expanduser().resolve().parent
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()


@contextmanager
def held(out: Path | None, kind: str, names: Collection[str], *inputs: PathLike | None) -> Iterator["Folder | None"]:
    """Hold the folder `--out` during the work, or refuse it beforehand."""
    if out is None:
        yield None
        return
    from opfnet.results.folders import claim

    _note_inputs(inputs)
    with claim(out, kind, names) as folder:
        yield folder


def held_for_study(
    out: Path | None, kind: str, format: str, *inputs: PathLike | None, without: Collection[str] = ()
) -> AbstractContextManager["Folder | None"]:
    from opfnet.results.layouts import study_files

    return held(out, kind, study_files(kind, checked_format(format), without), *inputs)


def checked_format(format: str) -> str:
    from opfnet.results.layouts import FORMATS

    return require_choice("--format", format, FORMATS)


def _note_inputs(inputs: Collection[PathLike | None]) -> None:
    for path in filter(None, inputs):
        note_input(path)


def finish(study: "Study", folder: "Folder | None", format: str, as_json: bool) -> NoReturn:
    """Save and print a study, and exit."""
    paths = [] if folder is None else study.save(folder, format)
    print(json.dumps(plain(study.totals())) if as_json else study)
    if paths and not as_json:
        print(f"Wrote {', '.join(path.name for path in paths)} to {paths[0].parent}")
    raise typer.Exit(0 if study.solved else 1)


def plain(value: Any) -> Any:
    """`value` without arrays, and without NaN, which JSON does not have."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
