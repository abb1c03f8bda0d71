"""Draw and solve scenarios until enough are feasible."""

from __future__ import annotations

import hashlib
import itertools
import json
import shutil
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from opfnet.errors import InputError, require_choice, require_count, require_number
from opfnet.exact.gpu import card_for
from opfnet.exact.ladder import chunk_size, lanes_for, solve_exactly
from opfnet.files import PathLike, atomic
from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.sampling import Sampler, require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.solution import Solution
from opfnet.learn.columns import GROUPS, Columns, to_groups, to_scenarios
from opfnet.learn.dataset import Dataset, write_blocks
from opfnet.parallel import Spread, count_workers, progress_bar, spreading, uninterrupted

if TYPE_CHECKING:
    from opfnet.exact.gpu.card import Card

MAX_SCENARIOS = 100_000_000
Block = dict[str, Columns]
Blocks = Generator[Block, None, None]


def generate(
    case: Case,
    n: int,
    *,
    seed: int = 0,
    split: str = "train",
    path: PathLike | None = None,
    overwrite: bool = False,
    least_feasible: float = 0.005,
    workers: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: bool | None = None,
    **sampling: Any,
) -> Dataset:
    """Draw scenarios as `opfnet.sample` does, with its options, until `n` are feasible and solved.

    The data depend on the seed and not on `workers` or `scheduler`, and never repeat a draw of `opfnet.sample`.
    split: "test" draws from a stream of its own, which no seed of "train" or of `opfnet.sample` reaches.
    path: the file to write. The same call takes up an interrupted run, or opens a finished one.
        Without it the data live in a temporary file.
    overwrite: replace other data at `path`, which are otherwise left alone.
    least_feasible: give up if a smaller share of the draws than this is feasible.
    device: "cuda" solves the same draws on an NVIDIA GPU.
    scheduler: the address of a Dask scheduler, or a Client, whose workers then draw and solve.
    """
    case, sampler = require_case(case), Sampler(**sampling)
    n, seed = require_count("n", n, 1, MAX_SCENARIOS), require_count("seed", seed, 0)
    least_feasible = require_number("least_feasible", least_feasible, 1e-6, 1)
    workers = None if workers is None else count_workers(workers)
    size = chunk_size(case)
    split = require_choice("split", split, ("train", "test"))
    recipe = {"n": n, "seed": seed, "split": split, "block": size, **asdict(sampler)}

    card = card_for(device, case, n, workers, scheduler)
    workers, together = (workers, 1) if card is None else (card.plan.streams, -(-card.plan.chunk // size))

    def solve_blocks(first: int) -> list[Block]:
        draws = [sampler.draw(case, size, _stream(split, seed, first + k)) for k in range(together)]
        solution = _solve(case, _joined(draws), card)
        parts = [solution[k * size : (k + 1) * size] for k in range(together)] if together > 1 else [solution]
        return [to_groups(part, (first + k) * size) for k, part in enumerate(parts)]

    def solve_from(spread: Spread, first: int) -> Blocks:
        with closing(spread(solve_blocks, itertools.count(first, together))) as solved:
            for blocks in solved:
                yield from blocks

    def enough(blocks: Blocks) -> closing[Blocks]:
        return closing(_until_enough(case, blocks, n, least_feasible, progress))

    if path is None:
        with spreading(workers, scheduler) as spread, enough(solve_from(spread, 0)) as blocks:
            return Dataset.temporary(case, recipe, blocks)
    path = Path(path).expanduser()
    if overwrite or not path.exists():
        with spreading(workers, scheduler) as spread:
            journal = _Journal(path, case, recipe, overwrite)
            with enough(journal.blocks(partial(solve_from, spread))) as blocks:
                write_blocks(journal.folder / "data.h5", case, recipe, blocks)
        journal.finish()
    data = Dataset(path)
    if {"split": "train"} | data.recipe != recipe or data.case.difference(case):
        raise InputError(f"{path} holds other data ({data!r}): choose another path, or overwrite it")
    data.case = case
    return data


def _stream(split: str, seed: int, block: int) -> np.random.Generator:
    if split == "train":
        return np.random.default_rng([seed, block, 1])
    # numpy seeds from a list of 32-bit words. This one is longer than four and ends in 0, as no other's does.
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(block, 0)))


def _joined(parts: list[Scenarios]) -> Scenarios:
    given: dict[str, Any] = {name: np.vstack([getattr(part, name) for part in parts]) for name in parts[0].given()}
    return Scenarios(**given)


def _solve(case: Case, scenarios: Scenarios, card: Card | None = None) -> Solution:
    answers = Answers.blank(network_of(case), len(scenarios))
    solve_exactly(case, make_batch(case, scenarios), answers, None, lanes_for(len(scenarios)), card)
    return Solution(case, scenarios, "ac", answers)


def _until_enough(case: Case, blocks: Blocks, n: int, least_feasible: float, progress: bool | None) -> Blocks:
    """Blocks in order, the last of which ends at the n-th solved draw."""
    solved = drawn = 0
    with progress_bar("generate", n, progress) as advance, closing(blocks):
        for block in blocks:
            draws = block["solved"]["draw"][: n - solved]
            solved, drawn = solved + len(draws), drawn + sum(len(part["draw"]) for part in block.values())
            advance(len(draws))
            if solved == n:
                keep = {group: part["draw"] <= draws[-1] for group, part in block.items()}
                yield {group: {name: values[keep[group]] for name, values in block[group].items()} for group in block}
                return
            if solved + 5 < least_feasible * drawn:  # five short of the expected count is not bad luck
                raise InputError(
                    f"only {solved} of {drawn:,} draws of {case.name} are feasible. {_reason(case, block)}"
                )
            with uninterrupted():  # h5py runs a finaliser after each write
                yield block


def _reason(case: Case, block: Block) -> str:
    advice = "Draw with a smaller p and q, or lower least_feasible."
    if not len(block["infeasible"]["draw"]):
        return f"The others failed to solve. {advice}"
    solution = _solve(case, to_scenarios(block["infeasible"])[:32])
    unserved, surplus = solution.summary[["unserved", "surplus"]].median()
    relief = solution.binding.groupby(["element", "id", "limit"], sort=False)["relief"].count().nlargest(3)
    limits = ", ".join(f"{limit} of {element} {id_}" for element, id_, limit in relief.index)
    return (
        f"A typical one leaves {unserved:.4g} MW unserved and {surplus:.4g} MW in surplus"
        f"{limits and '; the limits that bind most often are '}{limits}. {advice}"
    )


class _Journal:
    """A folder beside the data set with a whole file for each finished block, as HDF5 does not survive a kill."""

    def __init__(self, path: Path, case: Case, recipe: dict[str, Any], overwrite: bool) -> None:
        self.path, self.folder = path, path.with_name(f"{path.name}.unfinished")
        arrays = b"".join(values.tobytes() for values in case.to_arrays().values())
        # Blocks do not depend on n, so an interrupted run may be taken up with another.
        identity = json.dumps(recipe | {"n": None, "case": hashlib.sha256(arrays).hexdigest()})
        note = self.folder / "recipe.json"
        if path.is_dir():
            raise InputError(f"{path}: expected the name of a file, got a folder")
        if note.exists() and note.read_text() != identity:
            if not overwrite:
                raise InputError(f"{self.folder} holds an unfinished run of other data: finish it, or overwrite it")
            shutil.rmtree(self.folder)
        with atomic(note) as scratch:
            scratch.write_text(identity)

    def blocks(self, solve_from: Callable[[int], Blocks]) -> Blocks:
        """The blocks that an earlier run has left, and then new ones."""
        first = 0
        while block := self._load(first):
            yield block
            first += 1
        with closing(solve_from(first)) as solved:
            for index, block in enumerate(solved, first):
                self._save(index, block)
                yield block

    def _load(self, index: int) -> Block | None:
        try:
            flat = load_file(self.folder / f"{index}.safetensors")
        except (FileNotFoundError, SafetensorError):
            return None
        return {
            group: {key.partition("/")[2]: values for key, values in flat.items() if key.startswith(f"{group}/")}
            for group in GROUPS
        }

    def _save(self, index: int, block: Block) -> None:
        flat = {f"{group}/{name}": np.ascontiguousarray(block[group][name]) for group in block for name in block[group]}
        with atomic(self.folder / f"{index}.safetensors") as scratch:
            save_file(flat, scratch)

    def finish(self) -> None:
        (self.folder / "data.h5").replace(self.path)
        shutil.rmtree(self.folder)
