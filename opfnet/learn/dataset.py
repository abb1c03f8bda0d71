"""Solved scenarios of one case, kept in an HDF5 file and read on demand."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.columns import (
    GROUPS,
    INPUTS,
    Block,
    Columns,
    to_groups,
    to_scenarios,
    to_solution,
    with_demand_of_version_1,
)
from opfnet.learn.records import Records
from opfnet.learn.splitting import SWITCHES, at_random, by_outage
from opfnet.results.solution import Solution
from opfnet.support.drawing import Displayed
from opfnet.support.errors import InputError, require_choice, require_count, require_number
from opfnet.support.files import PathLike
from opfnet.support.hdf5 import Hdf5Format, Writer
from opfnet.support.stored import flattened

if TYPE_CHECKING:
    from torch import Tensor

DATA_SET = Hdf5Format("data set", 3)
COPIED_AT_ONCE = 500_000  #: scenarios times buses
SPLITS = ("train", "validation", "test", "all")


class Dataset(Displayed):
    """`len` counts the solved scenarios. Draws that were infeasible, or that failed, are kept apart from them.

    Indexing gives a dict of tensors, so a `torch.utils.data.DataLoader` takes a data set as it is.
    """

    def __init__(self, path: PathLike) -> None:
        self.path, self._is_temporary = Path(path).expanduser().absolute(), False
        with DATA_SET.open(self.path) as file:
            self._attributes = dict(file.attrs)
            self.case = Case.from_arrays(file.attrs["case"], {name: item[()] for name, item in file["case"].items()})
            self.recipe: dict[str, Any] = json.loads(file.attrs["recipe"])  #: how the scenarios were made
            self.counts = {group: len(file[group]["draw"]) for group in GROUPS}
        self._records = self._new_records()

    def _new_records(self) -> Records:
        """Room for all that the file holds, and for a demand that it leaves out."""
        return Records(len(self), self.path.stat().st_size + 8 * len(self) * self.case.n_bus)

    @classmethod
    def from_solution(cls, solution: Solution, recipe: dict[str, Any] | None = None) -> Dataset:
        """A data set of your own scenarios, from `opfnet.solve(case, scenarios)`."""
        if solution.scenarios is None or solution.method not in ("ac", "ipopt"):
            raise InputError(f"expected the exact solution of some scenarios, got {solution!r}")
        return cls.temporary(solution.case, recipe or {}, [to_groups(solution)])

    @classmethod
    def temporary(cls, case: Case, recipe: dict[str, Any], blocks: Iterable[Block]) -> Dataset:
        """A data set in a file that lasts as long as the object does."""
        with _temporary_file() as path:
            write_blocks(path, case, recipe, blocks)
            data = cls(path)
        data.case = case
        data._own(path)
        return data

    def _own(self, path: Path) -> None:
        self.path, self._is_temporary = path, True
        weakref.finalize(self, _remove, path.parent, os.getpid())

    def __getstate__(self) -> dict[str, Any]:
        """A temporary file goes along, as the copy may outlive this object and its process."""
        state = {name: value for name, value in vars(self).items() if not hasattr(type(self), name)}
        return state | {"_records": None, "content": self.path.read_bytes() if self._is_temporary else None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        content = state.pop("content")
        vars(self).update(state)
        if content is not None:
            with _temporary_file() as path:
                path.write_bytes(content)
            self._own(path)
        self._records = self._new_records()

    def __len__(self) -> int:
        return self.counts["solved"]

    def __getitem__(self, rows: Any) -> dict[str, Tensor]:
        """The inputs and labels of the solved scenario at a position; or, stacked, of a slice, positions or a mask."""
        from opfnet.learn.batches import as_examples, as_tensors

        positions = _positions(rows, len(self))
        columns = self._records.take(positions.ravel(), lambda part: as_examples(self.case, self.read(rows=part)))
        return as_tensors(columns if positions.ndim else {name: values[0, ...] for name, values in columns.items()})

    def __getitems__(self, rows: Sequence[int]) -> Sequence[dict[str, Tensor]]:
        """How a DataLoader asks for a whole batch at once."""
        from opfnet.learn.batches import Stacked

        return Stacked(self[rows])

    def split(self, *sizes: Any, seed: int = 0, by: str = "scenario") -> tuple[Dataset, ...]:
        """Data sets that share no scenario, as in `train, test = data.split(0.8)`. Each is a temporary copy.

        sizes: shares or counts. What they leave over is one more part.
        by: "outage" deals out the branches and generators that have an outage, so that a part holds only scenarios
            with an outage that no earlier part has. The sizes then count those elements.
        """
        sizes = tuple(sizes[0]) if len(sizes) == 1 and np.ndim(sizes[0]) else sizes
        seed, by = require_count("seed", seed, 0), require_choice("by", by, ("scenario", "outage"))
        names, random = ["draw", *SWITCHES * (by == "outage")], np.random.default_rng(seed)
        groups = {group: self.read(group, names=names) for group in GROUPS}
        parts = by_outage(self.case, groups, sizes, random) if by == "outage" else at_random(groups, sizes, random)
        # Version 1 spells out qd only for the rows that need it, so its groups are read whole.
        step = self.drawn if self._attributes["format_version"] == "1" else max(COPIED_AT_ONCE // self.case.n_bus, 1)

        def blocks(k: int) -> Iterator[Block]:
            for group, part in parts.items():
                for first in range(0, max(len(part), 1), step):
                    rows = slice(first, first + step)
                    yield {group: {name: values[part[rows] == k] for name, values in self.read(group, rows).items()}}

        def recipe(k: int) -> dict[str, Any]:
            own = f"{k + 1} of split({', '.join(map(str, sizes))}, seed={seed}, by={by!r})"
            return self.recipe | {"part": f"{own} of part {self.recipe['part']}" if "part" in self.recipe else own}

        return tuple(Dataset.temporary(self.case, recipe(k), blocks(k)) for k in range(parts["solved"].max() + 1))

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
        return to_scenarios(self.case, self.read(names=INPUTS))

    @cached_property
    def solution(self) -> Solution:
        """Their optima."""
        return to_solution(self.case, self.read())

    @cached_property
    def infeasible(self) -> Scenarios | None:
        """The infeasible draws, if there are any. `read("infeasible")` also gives what they cannot serve."""
        return to_scenarios(self.case, self.read("infeasible", names=INPUTS)) if self.counts["infeasible"] else None

    def read(
        self, group: str = "solved", rows: slice | Array = slice(None), names: Collection[str] | None = None
    ) -> Columns:
        """Columns of the group "solved", "infeasible" or "failed", by name. `rows` are a slice, or rising positions."""
        count = self.counts[group := require_choice("group", group, GROUPS)]
        with DATA_SET.open(self.path) as file:
            if dict(file.attrs) != self._attributes or len(file[group]["draw"]) != count:
                raise InputError(f"{self.path} has been replaced since it was opened: load it again")
            items = {name: item for name, item in file[group].items() if names is None or name in names}
            # HDF5 cannot pick positions from a column without width.
            columns = {name: (item if item.size else item[()])[rows] for name, item in items.items()}
            lacks_qd = "pd" in columns and "qd" not in file[group] and (names is None or "qd" in names)
            is_first = file.attrs["format_version"] == "1"
            return with_demand_of_version_1(self.case, columns) if lacks_qd and is_first else columns

    def in_parts(self, size: int) -> Iterator[Columns]:
        """The solved group, `size` rows at a time."""
        for first in range(0, len(self), size):
            yield self.read(rows=slice(first, first + size))

    def save(self, path: PathLike) -> Path:
        with DATA_SET.writing(path) as scratch:
            shutil.copyfile(self.path, scratch)
        return Path(path)

    def to_pglearn(self, folder: PathLike, *, test: float = 0.2) -> Path:
        """Write PGLearn's layout into a new folder. The last share `test` of the solved scenarios is the test split."""
        from opfnet.io.datasets.pglearn_writer import write_pglearn

        test = require_number("test (a fraction)", test, 0, 0.5)
        draws = {group: self.read(group, names=["draw"])["draw"] for group in GROUPS}
        return write_pglearn(self.solution, self.infeasible, draws, test, self.recipe, folder)

    def __repr__(self) -> str:
        return f"<Dataset of {self.case.name}: {len(self):,} solved of {self.drawn:,} drawn>"


def _positions(rows: Any, n: int) -> Array:
    """As numpy would index `n` rows, but without making an array of them all for each batch."""
    if isinstance(rows, slice):
        return np.arange(*rows.indices(n))
    positions = np.asarray(rows)
    if positions.dtype == bool and positions.shape == (n,):
        return np.flatnonzero(positions)
    if positions.ndim > 1 or (positions.size and positions.dtype.kind not in "iu"):
        raise InputError(
            f"expected positions, a slice or a mask of {n:,} scenarios, got {rows!r:.60}; see read(names=)"
        )
    if ((positions < -n) | (positions >= n)).any():
        raise IndexError(f"expected positions among {n:,} solved scenarios, got {rows!r:.60}")
    return np.asarray(positions.astype(int) % n)


@contextmanager
def _temporary_file() -> Iterator[Path]:
    """Yield a path in a new folder, which stays unless the block fails."""
    folder = None
    try:
        folder = tempfile.mkdtemp(prefix="opfnet-")
        yield Path(folder) / "data.h5"
        folder = None
    except OSError as error:
        raise InputError(
            f"cannot write a temporary data set in {tempfile.tempdir}: {error.strerror or error}. "
            "Free some space, or set TMPDIR"
        ) from error
    finally:
        if folder is not None:
            shutil.rmtree(folder)


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a forked child has the object too
        shutil.rmtree(folder, ignore_errors=True)


def write_blocks(path: Path, case: Case, recipe: dict[str, Any], blocks: Iterable[Block]) -> None:
    """Write a data set from blocks of rows by group, holding one block at a time."""
    with Writer(path, DATA_SET.stamp | {"case": case.name, "recipe": json.dumps(recipe)}) as file:
        file.put(flattened({"case": case.to_arrays()}))
        for block in blocks:
            file.append(flattened(block))


def load_dataset(path: PathLike, *, split: str | None = None) -> Dataset:
    """Open an opfnet data set, a PGLearn folder, or an OPFData file or folder.

    split: "train", "validation", "test" or "all". By default a folder gives "train", and a file what it holds.
    """
    path, split = Path(path).expanduser(), None if split is None else require_choice("split", split, SPLITS)
    if not path.is_dir() and path.suffix.lower() != ".json":
        data = Dataset(path)
        if split not in (None, "all", own := data.recipe.get("split", "train")):
            raise InputError(f"{path}: expected the split {split!r}, but the file holds {own!r}")
        return data
    from opfnet.io.datasets import opfdata, pglearn

    source, module = ("PGLearn", pglearn) if pglearn.is_data_set(path) else ("OPFData", opfdata)
    found = module.splits(path)
    split = split or ("train" if path.is_dir() else next(iter(found)))
    if split not in (*found, "all"):
        raise InputError(f"{path}: expected the split {split!r}, got only {', '.join(found)}; choose one with split=")

    def blocks(part: Solution | None, later: Iterator[Solution]) -> Iterator[Block]:
        drawn = 0
        while part is not None:
            yield to_groups(part, drawn)
            drawn, part = drawn + len(part), next(later, None)

    with closing(module.read_solutions(path, found, list(found) if split == "all" else [split])) as parts:
        if (first := next(parts, None)) is None:
            raise InputError(f"{path}: expected samples in the split {split!r}, got none")
        return Dataset.temporary(first.case, {"source": source, "split": split}, blocks(first, parts))
