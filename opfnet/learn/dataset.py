"""Solved scenarios of one case, kept in an HDF5 file and read on demand."""

from __future__ import annotations

import json
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from opfnet.errors import InputError
from opfnet.files import PathLike, atomic
from opfnet.grid.case import Case
from opfnet.grid.scenarios import QUANTITIES, Scenarios
from opfnet.grid.solution import Solution
from opfnet.learn.columns import GROUPS, Columns, to_groups, to_scenarios, to_solution
from opfnet.learn.stored import reading, require_format, stamp

FORMAT_VERSION = 1
KIND = "data set"
CHUNK_BYTES = 1 << 18


class Dataset:
    """`len` counts the solved scenarios. Draws that were infeasible, or that failed, are kept apart from them."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        with reading(self.path, KIND), h5py.File(self.path, "r", locking=False) as file:
            require_format(self.path, file.attrs, KIND, FORMAT_VERSION)
            self.case = Case.from_arrays(file.attrs["case"], {name: item[()] for name, item in file["case"].items()})
            self.recipe: dict[str, Any] = json.loads(file.attrs["recipe"])  #: how the scenarios were made
            self.counts = {group: len(file[group]["draw"]) for group in GROUPS}

    @classmethod
    def from_solution(cls, solution: Solution, recipe: dict[str, Any] | None = None) -> Dataset:
        """A data set of your own scenarios, from `opfnet.solve(case, scenarios)`."""
        if solution.scenarios is None or solution.method not in ("ac", "ipopt"):
            raise InputError(f"expected the exact solution of some scenarios, got {solution!r}")
        return cls.temporary(solution.case, recipe or {}, [to_groups(solution)])

    @classmethod
    def temporary(cls, case: Case, recipe: dict[str, Any], blocks: Iterable[dict[str, Columns]]) -> Dataset:
        """A data set in a file that lasts as long as the object does."""
        folder = tempfile.TemporaryDirectory(prefix="opfnet-")
        try:
            path = Path(folder.name) / "data.h5"
            write_blocks(path, case, recipe, blocks)
            data = cls(path)
        except BaseException:
            folder.cleanup()
            raise
        data.case = case
        weakref.finalize(data, folder.cleanup)
        return data

    def __len__(self) -> int:
        return self.counts["solved"]

    @property
    def drawn(self) -> int:
        """How many scenarios it took to get the solved ones."""
        return sum(self.counts.values())

    @property
    def feasible_share(self) -> float:
        return len(self) / self.drawn

    @cached_property
    def scenarios(self) -> Scenarios:
        """The solved scenarios."""
        return to_scenarios(self.read(names=QUANTITIES))

    @cached_property
    def solution(self) -> Solution:
        """Their optima."""
        return to_solution(self.case, self.read())

    @cached_property
    def infeasible(self) -> Scenarios | None:
        """The infeasible draws, if there are any. `read("infeasible")` also gives what they cannot serve."""
        return to_scenarios(self.read("infeasible", names=QUANTITIES)) if self.counts["infeasible"] else None

    def read(self, group: str = "solved", rows: slice = slice(None), names: Collection[str] | None = None) -> Columns:
        """Columns of the group "solved", "infeasible" or "failed", by name."""
        with reading(self.path, KIND), h5py.File(self.path, "r", locking=False) as file:
            return {name: item[rows] for name, item in file[group].items() if names is None or name in names}

    def in_parts(self, size: int) -> Iterator[Columns]:
        """The solved group, `size` rows at a time."""
        for first in range(0, len(self), size):
            yield self.read(rows=slice(first, first + size))

    def save(self, path: PathLike) -> Path:
        with atomic(path) as scratch:
            shutil.copyfile(self.path, scratch)
        return Path(path)

    def to_pglearn(self, folder: PathLike) -> Path:
        """Write PGLearn's layout into a new folder."""
        from opfnet.io.pglearn import write_pglearn

        draws = {group: self.read(group, names=["draw"])["draw"] for group in GROUPS}
        return write_pglearn(self.solution, self.infeasible, draws["solved"], draws["infeasible"], folder)

    def _repr_html_(self) -> str:
        from opfnet.report.displays import of_dataset

        return of_dataset(self).fragment()

    def __repr__(self) -> str:
        return f"<Dataset of {self.case.name}: {len(self):,} solved of {self.drawn:,} drawn>"


def write_blocks(path: Path, case: Case, recipe: dict[str, Any], blocks: Iterable[dict[str, Columns]]) -> None:
    """Write a data set from blocks of rows by group, holding one block at a time."""
    with h5py.File(path, "w", locking=False, rdcc_nbytes=2 * CHUNK_BYTES) as file:
        file.attrs.update(stamp(KIND, FORMAT_VERSION) | {"case": case.name, "recipe": json.dumps(recipe)})
        for name, values in case.to_arrays().items():
            file.create_dataset(f"case/{name}", data=values, fletcher32=bool(values.size))
        columns: dict[str, h5py.Dataset] = {}
        for block in blocks:
            for group, part in block.items():
                for name, values in part.items():
                    key = f"{group}/{name}"
                    if key not in columns:
                        columns[key] = _empty_column(file, key, values)
                    if len(values):
                        size = len(columns[key])
                        columns[key].resize(size + len(values), axis=0)
                        columns[key][size:] = values


def _empty_column(file: h5py.File, key: str, like: np.ndarray) -> h5py.Dataset:
    row = tuple(max(width, 1) for width in like.shape[1:])
    rows = int(np.clip(CHUNK_BYTES // (like.itemsize * np.prod(row)), 1, 256))
    shape = (0, *like.shape[1:])
    return file.create_dataset(key, shape, like.dtype, maxshape=(None, *row), chunks=(rows, *row), fletcher32=True)


def load_dataset(path: PathLike) -> Dataset:
    """Open an opfnet data set, a PGLearn folder, or an OPFData file or folder."""
    path = Path(path).expanduser()
    if not path.is_dir() and path.suffix.lower() != ".json":
        return Dataset(path)
    from opfnet.io import opfdata, pglearn

    is_pglearn = pglearn.is_data_set(path)
    parts = pglearn.read_solutions(path) if is_pglearn else opfdata.read_solutions(path)
    first = next(parts)

    def blocks() -> Iterator[dict[str, Columns]]:
        drawn = len(first)
        yield to_groups(first)
        for part in parts:
            yield to_groups(part, drawn)
            drawn += len(part)

    return Dataset.temporary(first.case, {"source": "PGLearn" if is_pglearn else "OPFData"}, blocks())
