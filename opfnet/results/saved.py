"""A folder of result tables, read back whole or in part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from opfnet.results.arrow import TEXT, from_text, unescaped
from opfnet.results.folders import runs_in
from opfnet.results.layouts import FORMATS, table_file
from opfnet.results.workbooks import read_sheet, sheet_names
from opfnet.results.writing import KIND, ROWS
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike

#: For each table, the column that with `scenario` makes its index.
IDS = {
    "summary": None,
    "buses": "bus",
    "generators": "generator",
    "branches": "branch",
    "binding": None,
    "dc_lines": "DC_line",
    "interfaces": "interface",
    "emission_caps": "emission_cap",
    "constraints": "constraint",
    "reserves": "reserve",
    "shunts": "shunt",
}
WHOLE_NUMBERS = ("scenario", "id", "bus_from", "bus_to", "iterations", *IDS.values())


class SavedResults:
    """A folder of result tables. Nothing is read until it is asked for."""

    def __init__(self, folder: PathLike, format: str | None = None) -> None:
        self.folder = Path(folder).expanduser().absolute()
        formats = FORMATS if format is None else [require_choice("format", format, FORMATS)]
        #: None in a folder of format version 1.
        self._run = runs_in(self.folder).get(KIND)
        if self._run is not None and "replacing" in self._run:
            raise InputError(f"{self.folder}: its run was stopped while it replaced the one before; run it again")
        names = [table_file(KIND, "summary", suffix) for suffix in formats]
        found = [path for name in names if self._holds(path := self.folder / name)]
        if not found:
            raise InputError(f"{self.folder}: expected a folder of results, got no {' or '.join(names)}")
        self.format = max(found, key=lambda path: path.stat().st_mtime).suffix[1:]

    @property
    def paths(self) -> list[Path]:
        """A file for each table, or the one workbook."""
        return [path for path in dict.fromkeys(map(self._path, IDS)) if self._holds(path)]

    @cached_property
    def counts(self) -> dict[str, int]:
        """The number of scenarios of each status."""
        counts: Counter[str] = Counter()
        for part in self.in_parts("summary", ["status"]):
            counts.update(part["status"].value_counts().to_dict())
        return dict(counts.most_common())

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each scenario, as in `Solution.summary`."""
        return self.read("summary")

    def read(self, table: str, columns: Sequence[str] | None = None, scenarios: Any = None) -> pd.DataFrame:
        """A table, or some of its columns, for all scenarios or for those with the given labels."""
        parts = self.in_parts(table, columns)
        if scenarios is not None:
            parts = (_rows_of(scenarios if np.ndim(scenarios) else [scenarios], part) for part in parts)
        return pd.concat(parts)

    def in_parts(self, table: str, columns: Sequence[str] | None = None) -> Iterator[pd.DataFrame]:
        """A table in consecutive parts. The rows of one scenario may lie in two of them."""
        path = self._path("summary")
        try:
            tables = sheet_names(path) if self.format == "xlsx" else [path.stem for path in self.paths]
            path = self._path(table := require_choice("table", table, [name for name in IDS if name in tables]))
            types = self._run and self._run.get("columns", {}).get(f"{table}.{self.format}")
            names, parts = _opened(path, table, types)
            index = [name for name in ("scenario", IDS[table]) if name and name in names]
            others = [name for name in names if name not in index]
            chosen = others if columns is None else [require_choice("column", c, others) for c in np.ravel(columns)]
            for part in parts(index + chosen):
                yield part.set_index(index) if index else part
        except InputError:
            raise
        except (OSError, ValueError, TypeError, pa.ArrowException) as error:
            raise InputError(f"{path}: expected a table of results, got a damaged or other file ({error})") from error

    def _holds(self, path: Path) -> bool:
        return path.is_file() and (self._run is None or path.name in self._run["files"])

    def _path(self, table: str) -> Path:
        return self.folder / table_file(KIND, table, self.format)

    def __len__(self) -> int:
        return sum(self.counts.values())

    def __repr__(self) -> str:
        return f"<SavedResults in {self.folder}: {', '.join(f'{n:,} {name}' for name, n in self.counts.items())}>"


def _rows_of(scenarios: Any, part: pd.DataFrame) -> pd.DataFrame:
    labels = part.index.get_level_values(0)
    try:
        return part[labels.isin(pd.Index(scenarios).astype(labels.dtype))]
    except (TypeError, ValueError) as error:
        raise InputError(f"scenarios: expected labels of type {labels.dtype}, got {scenarios!r}") from error


def _opened(path: Path, table: str, types: Mapping[str, str] | None) -> tuple[list[str], Callable]:
    """The names of a table's columns, and a function that gives some of them in parts."""
    if path.suffix == ".xlsx":
        sheet = read_sheet(path, table, types or {})
        return list(sheet), lambda columns: [sheet[columns]]
    if path.suffix == ".csv":
        return list(pd.read_csv(path, nrows=0)), partial(_csv_parts, path, types=types)
    return parquet.read_schema(path).names, partial(_parquet_parts, path)


def _parquet_parts(path: Path, columns: list[str]) -> Iterator[pd.DataFrame]:
    with parquet.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns).to_pandas()


def _csv_parts(path: Path, columns: list[str], types: Mapping[str, str] | None) -> Iterator[pd.DataFrame]:
    """`types` are of the columns that hold no floats. Version 1 does not give them, so there they are inferred."""
    known = {name: kind for name, kind in (types or {}).items() if name in columns}
    texts = {name: str for name, kind in known.items() if kind == TEXT or kind.startswith(("datetime", "timedelta"))}
    with pd.read_csv(
        path, usecols=columns, dtype=texts, chunksize=ROWS, float_precision="round_trip",
        keep_default_na=False, na_values={name: [""] for name in columns if name not in texts},
    ) as parts:  # fmt: skip
        for part in parts:
            whole = WHOLE_NUMBERS if types is None else known
            part = part.astype({name: float for name in part.select_dtypes("integer") if name not in whole})
            yield part[columns].assign(
                **{
                    name: from_text(unescaped(part[name]), known.get(name, TEXT))
                    for name in part.select_dtypes([object, "string"])
                }
            )


def read_results(folder: PathLike) -> SavedResults:
    """Open the tables that `opfnet.solve(..., out=folder)`, `opfnet.write_results` or `--out` wrote."""
    return SavedResults(folder)
