"""Results that are too many for memory: their tables are written chunk by chunk."""

from __future__ import annotations

from collections import defaultdict
from contextlib import closing

import pandas as pd

from opfnet.grid.answers import Answers
from opfnet.results import saved
from opfnet.results.folders import claim
from opfnet.results.layouts import solve_files
from opfnet.results.solution import Solution
from opfnet.results.writing import KIND, result_tables, table_writer
from opfnet.run.journal import journal_of
from opfnet.run.pipeline import Pipeline
from opfnet.support.files import PathLike

MOST_HELD = 256  #: chunks of a table


def save_stream(pipeline: Pipeline, directory: PathLike, format: str) -> saved.SavedResults:
    """Write the tables of each chunk below those of the one before. What an interrupted run solved is used again."""
    # A Parquet writer remembers every group of rows until it closes, so few and large groups keep memory flat.
    held: dict[str, list[pd.DataFrame]] = defaultdict(list)
    with (
        claim(directory, KIND, solve_files(format, pipeline.case)) as folder,
        table_writer(folder, format) as append,
        journal_of(pipeline, folder.unfinished / "answers") as journal,
        closing(pipeline.stream(_with_tables, journal.recall(pipeline.chunks()))) as solved,
    ):
        for answers, tables in solved:
            journal.record(answers)
            for name, frame in tables.items():
                held[name].append(frame)
                if len(held[name]) == MOST_HELD or sum(map(len, held[name])) >= saved.ROWS:
                    append(name, pd.concat(held.pop(name)))
        for name, frames in held.items():
            append(name, pd.concat(frames))
    return saved.SavedResults(folder.path, format)


def _with_tables(solution: Solution) -> tuple[Answers, dict[str, pd.DataFrame]]:
    return solution.answers, dict(result_tables(solution))
