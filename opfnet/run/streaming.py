"""Results that are too many for memory: their tables are written chunk by chunk."""

from __future__ import annotations

from contextlib import closing
from functools import partial

from opfnet.grid.answers import Answers
from opfnet.results.arrow import Rows, result_rows
from opfnet.results.folders import claim
from opfnet.results.layouts import solve_files
from opfnet.results.saved import SavedResults
from opfnet.results.solution import Solution
from opfnet.results.writing import KIND, table_writer
from opfnet.run.journal import journal_of
from opfnet.run.pipeline import Pipeline
from opfnet.support.files import PathLike


def save_stream(pipeline: Pipeline, directory: PathLike, format: str) -> SavedResults:
    """Write the tables of each chunk below those of the one before. What an interrupted run solved is used again."""
    with (
        claim(directory, KIND, solve_files(format, pipeline.case, pipeline.n)) as folder,
        table_writer(folder, format) as append,
        journal_of(pipeline, folder.unfinished / "answers") as journal,
        closing(pipeline.stream(partial(_with_tables, format), journal.recall(pipeline.chunks()))) as solved,
    ):
        for answers, tables in solved:
            journal.record(answers)
            for name, rows in tables.items():
                append(name, rows)
    return SavedResults(folder.path, format)


def _with_tables(format: str, solution: Solution) -> tuple[Answers, dict[str, Rows]]:
    return solution.answers, result_rows(solution, format)(slice(None))
