"""Results that are too many for memory: their tables are written chunk by chunk, and read back in part."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from opfnet.errors import InputError, require_choice
from opfnet.files import PathLike
from opfnet.io.results import FORMATS, table_writer

#: For each table, the column that with `scenario` makes its index.
IDS = {
    "summary": None,
    "buses": "bus",
    "generators": "generator",
    "branches": "branch",
    "binding": None,
    "dc_lines": "DC_line",
}
WHOLE_NUMBERS = ("scenario", "id", "bus_from", "bus_to", "iterations", *IDS.values())
ROWS = 50_000  #: of a table, read or written at once
MOST_HELD = 256  #: chunks of a table


def save_chunks(
    chunks: Iterable[Mapping[str, pd.DataFrame]], folder: PathLike, format: str, advance: Callable[[int], Any]
) -> SavedResults:
    """Write the tables of each chunk below those of the one before, and tell `advance` how many scenarios it has."""
    # A Parquet writer remembers every group of rows until it closes, so few and large groups keep memory flat.
    held: dict[str, list[pd.DataFrame]] = defaultdict(list)
    with table_writer(folder, format) as append:
        for k, tables in enumerate(chunks):
            for name, frame in tables.items():
                held[name].append(frame)
                # The first chunk shows at once whether the folder can be written.
                if k == 0 or len(held[name]) == MOST_HELD or sum(map(len, held[name])) >= ROWS:
                    append(name, pd.concat(held.pop(name)))
            advance(len(tables["summary"]))
        for name, frames in held.items():
            append(name, pd.concat(frames))
    return SavedResults(folder, format)


class SavedResults:
    """A folder of result tables. Nothing is read until it is asked for."""

    def __init__(self, folder: PathLike, format: str | None = None) -> None:
        self.folder = Path(folder).expanduser().absolute()
        formats = FORMATS if format is None else [require_choice("format", format, FORMATS)]
        found = [path for suffix in formats if (path := self.folder / f"summary.{suffix}").is_file()]
        if not found:
            raise InputError(f"{self.folder}: expected a folder of results, got no summary.{' or .'.join(formats)}")
        self.format = max(found, key=lambda path: path.stat().st_mtime).suffix[1:]

    @property
    def paths(self) -> list[Path]:
        """A file for each table."""
        return [path for table in IDS if (path := self._path(table)).exists()]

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
        table = require_choice("table", table, [path.stem for path in self.paths])
        path = self._path(table)
        try:
            names = parquet.read_schema(path).names if self.format == "parquet" else list(pd.read_csv(path, nrows=0))
            index = [name for name in ("scenario", IDS[table]) if name and name in names]
            others = [name for name in names if name not in index]
            chosen = others if columns is None else [require_choice("column", c, others) for c in np.ravel(columns)]
            for part in (_parquet_parts if self.format == "parquet" else _csv_parts)(path, index + chosen):
                yield part.set_index(index) if index else part
        except (OSError, UnicodeError, pa.ArrowException, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
            raise InputError(f"{path}: expected a table of results, got a damaged or other file ({error})") from error

    def _path(self, table: str) -> Path:
        return self.folder / f"{table}.{self.format}"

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


def _parquet_parts(path: Path, columns: list[str]) -> Iterator[pd.DataFrame]:
    with parquet.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            yield file.read_row_group(group, columns).to_pandas()


def _csv_parts(path: Path, columns: list[str]) -> Iterator[pd.DataFrame]:
    with pd.read_csv(path, usecols=columns, chunksize=ROWS, float_precision="round_trip") as parts:
        for part in parts:
            rounded = [name for name in part.select_dtypes("integer") if name not in WHOLE_NUMBERS]
            yield part[columns].astype(dict.fromkeys(rounded, float))


def read_results(folder: PathLike) -> SavedResults:
    """Open the tables that `opfnet.solve(..., out=folder)`, `opfnet.write_results` or `--out` wrote."""
    return SavedResults(folder)
