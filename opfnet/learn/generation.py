"""Draw and solve scenarios until enough are feasible."""

from __future__ import annotations

import inspect
import itertools
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.sampling import Sampler, require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.learn.columns import Block, to_groups, to_scenarios
from opfnet.learn.dataset import DATA_SET, Dataset
from opfnet.learn.draws import SAMPLING, Draws
from opfnet.learn.unfinished import Blocks, Unfinished
from opfnet.methods.ac.attempts import card_for
from opfnet.methods.registry import require_method
from opfnet.results.solution import Solution
from opfnet.run.pipeline import Workers
from opfnet.run.solving import solve
from opfnet.support.errors import InputError, require_choice, require_count, require_number, require_options
from opfnet.support.files import PathLike, require_replaceable
from opfnet.support.parallel import count_workers, progress_bar
from opfnet.support.stored import is_filled

MAX_SCENARIOS = 100_000_000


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
    require_options("generate", sampling, SAMPLING, inspect.signature(generate).parameters)
    case, sampler = require_case(case), Sampler(**sampling).for_case(case)
    n, seed = require_count("n", n, 1, MAX_SCENARIOS), require_count("seed", seed, 0)
    least_feasible = require_number("least_feasible", least_feasible, 1e-6, 1)
    workers = None if workers is None else count_workers(workers)
    method = require_method("ac")
    size = method.chunk_size(case)
    draws = Draws(seed, require_choice("split", split, ("train", "test")), size, sampler)
    recipe = {"n": n, **draws.recipe}

    card = card_for(device, case, n, workers, scheduler)
    workers, together = (workers, 1) if card is None else (card.plan.streams, -(-card.plan.chunk // size))
    engine = method.engine(method.name, case, size, card=card)

    def solve_blocks(first: int) -> tuple[int, list[Block]]:
        """Workers draw for themselves, so only a block's number travels to them."""
        scenarios = _joined([draws.block(case, first + k) for k in range(together)])
        answers = Answers.blank(network_of(case), len(scenarios))
        engine(make_batch(case, scenarios), answers, None)
        solution = Solution(case, scenarios, method.name, answers)
        parts = [solution[k * size : (k + 1) * size] for k in range(together)] if together > 1 else [solution]
        return len(solution), [to_groups(part, (first + k) * size) for k, part in enumerate(parts)]

    def solve_from(first: int) -> Blocks:
        pool = Workers(workers, scheduler, progress=False)  # the bar counts solved scenarios, of earlier runs too
        with closing(pool.map(solve_blocks, itertools.count(first, together), "generate", None)) as solved:
            yield from itertools.chain.from_iterable(solved)

    def enough(blocks: Blocks) -> closing[Blocks]:
        return closing(_until_enough(case, blocks, n, least_feasible, progress))

    if path is None:
        with enough(solve_from(0)) as blocks:
            return Dataset.temporary(case, recipe, blocks)
    path = Path(path).expanduser()
    # A data set may be too damaged to tell what it is, so overwrite takes the name's word for it.
    if overwrite and path.is_file() and path.suffix.lower() in (".h5", ".hdf5"):
        require_replaceable(path, DATA_SET.kind)
    elif overwrite or not path.is_file():
        DATA_SET.require_replaceable(path)
    if overwrite or not is_filled(path):
        with Unfinished(path, case, recipe, overwrite) as run, enough(run.blocks(solve_from)) as blocks:
            run.write(blocks)
    data = Dataset(path)
    if {"split": "train"} | data.recipe != recipe or data.case.difference(case):
        raise InputError(f"{path} holds other data ({data!r}): choose another path, or overwrite it")
    data.case = case
    return data


def _joined(parts: list[Scenarios]) -> Scenarios:
    given: dict[str, Any] = {name: np.vstack([getattr(part, name) for part in parts]) for name in parts[0].given()}
    return Scenarios(**given)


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
            yield block


def _reason(case: Case, block: Block) -> str:
    advice = "Draw with a smaller p and q or fewer outages, or lower least_feasible."
    if not len(block["infeasible"]["draw"]):
        return f"The others failed to solve. {advice}"
    solution = solve(case, to_scenarios(case, block["infeasible"])[:32], progress=False)
    unserved, surplus = solution.summary[["unserved", "surplus"]].median()
    relief = solution.binding.groupby(["element", "id", "limit"], sort=False)["relief"].count().nlargest(3)
    limits = ", ".join(f"{limit} of {element} {id_}" for element, id_, limit in relief.index)
    return (
        f"A typical one leaves {unserved:.4g} MW unserved and {surplus:.4g} MW in surplus"
        f"{limits and '; the limits that bind most often are '}{limits}. {advice}"
    )
