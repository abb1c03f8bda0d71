"""One entry to every method."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from opfnet.chunks import Chunk, checked_parts, split, start_of
from opfnet.errors import InputError, require_choice
from opfnet.exact.gpu import DEVICES, card_for
from opfnet.files import PathLike
from opfnet.grid.answers import ENGINES, Answers, Point, Status, point_widths
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.checker import check
from opfnet.grid.network import network_of
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.solution import Solution
from opfnet.parallel import count_workers, in_order, progress_bar, spreading

if TYPE_CHECKING:
    from pandas import DataFrame

    from opfnet.io.saved import SavedResults
    from opfnet.learn.model import Model

METHODS = ("ac", "ipopt", "nn", "qcac", "tangent", "soc", "sdp", "dc")
NEED_A_BASE = ("qcac", "tangent")
TAKE_A_START = ("ac", "ipopt", "nn", *NEED_A_BASE)

Engine = Callable[[Batch, Answers, Point | None], None]
Parts = Scenarios | Iterable[Scenarios]


@overload
def solve(case: Case, scenarios: Scenarios | None = None, *, out: None = None, **options: Any) -> Solution: ...
@overload
def solve(case: Case, scenarios: Parts | None = None, *, out: PathLike, **options: Any) -> SavedResults: ...
def solve(
    case: Case,
    scenarios: Parts | None = None,
    *,
    method: str = "ac",
    model: Model | None = None,
    start: Any = None,
    out: PathLike | None = None,
    format: str = "parquet",
    workers: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Solution | SavedResults:
    """Solve the case, or each of its scenarios.

    method: "ac" and "ipopt" are exact; "nn", "qcac", "tangent" and "dc" approximate; "soc" and "sdp" give bounds.
    model: predicts the answer of "nn", the base point of "qcac" and "tangent", or the start of "ac" and "ipopt".
    start: takes a model's place: a Solution, or complex voltages in p.u., (n_bus,) or (n, n_bus).
        With neither, "qcac" and "tangent" work around the case's own optimum.
    out: a folder to which the tables are written as they are solved, in `format`, "parquet" or "csv".
        The result is then a SavedResults, and `scenarios` may be any iterable of Scenarios, such as a generator.
    workers: threads; by default one for each core.
    device: "cuda" runs the method "ac" on an NVIDIA GPU.
    scheduler: the address of a Dask scheduler, or a Client, whose workers then solve.
    progress: whether to show a bar; by default it appears after two seconds.
    options: those of the convex methods, such as `solver` and `rounds`.
    """
    case, method = require_case(case), require_choice("method", method, METHODS)
    workers = 1 if method == "ipopt" and workers is None and scheduler is None else workers
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out: expected the path of a folder, got {out!r}")
    parts: Iterable[Scenarios | None]
    if isinstance(scenarios, Iterator if out is None else Iterable):
        if out is None:
            raise InputError("scenarios: expected opfnet.Scenarios, got an iterator, which needs a folder as out=")
        parts, whole, n = checked_parts(case, scenarios), None, None
    else:
        whole = None if scenarios is None else check_scenarios(case, scenarios)
        # A solution keeps its scenarios, and the caller may go on to fill the same arrays with others.
        whole = whole.copy() if whole is not None and out is None else whole
        parts, n = [whole], 1 if whole is None else len(whole)
    engine, size = _engine(case, method, n or sys.maxsize, options)
    given = given_start(case, method, model, start, n or 1)
    if require_choice("device", device, DEVICES) != "cpu" and method != "ac":
        raise InputError(f"device: expected 'cpu' for the method {method!r}, got {device!r}; only 'ac' runs on a GPU")
    if card := card_for(device, case, n or sys.maxsize, workers, scheduler):
        engine, size, workers = partial(engine, card=card), card.plan.chunk, card.plan.streams  # type: ignore[call-arg]
        if model is not None:
            from opfnet.learn.starts import on_gpu

            model = on_gpu(model)
    fill = partial(_fill, case, method, model, engine)

    if out is None and scheduler is None:

        def solve_rows(rows: slice, batch: Batch, answers: Answers) -> None:
            fill(batch, answers, start_of(given, rows))

        return Solution(case, whole, method, in_chunks(case, whole, solve_rows, size, workers, method, progress))

    with spreading(workers, scheduler) as spread, progress_bar(method, n, progress) as advance:
        chunks = split(parts, given, size)
        if out is not None:
            return _save(spread(partial(_tables, case, method, fill), chunks), out, format, advance)
        answers = _gather(case, n or 1, spread(partial(_answers, case, fill), chunks), advance)
    return Solution(case, whole, method, answers)


def _fill(
    case: Case, method: str, model: Model | None, engine: Engine, batch: Batch, answers: Answers, start: Point | None
) -> None:
    """Solve one chunk into blank `answers`."""
    if model is None or method not in TAKE_A_START:
        engine(batch, answers, start)
    else:
        began = time.perf_counter()
        predicted, extrapolating = model.predict_batch(batch)
        each = (time.perf_counter() - began) / batch.n
        engine(batch, answers, predicted)
        answers.time[:] += each
        answers.extrapolating[:] = extrapolating
    _explain(case, method, batch, answers)


def _answers(case: Case, fill: Engine, chunk: Chunk) -> Answers:
    batch = make_batch(case, chunk.scenarios)
    answers = Answers.blank(network_of(case), batch.n)
    fill(batch, answers, chunk.start)
    return answers


def _tables(case: Case, method: str, fill: Engine, chunk: Chunk) -> dict[str, DataFrame]:
    from opfnet.io.results import result_tables

    return dict(result_tables(Solution(case, chunk.scenarios, method, _answers(case, fill, chunk))))


def _gather(case: Case, n: int, solved: Generator[Answers, None, None], advance: Callable) -> Answers:
    answers, first = Answers.allocate(network_of(case), n), 0
    with closing(solved):
        for part in solved:
            answers.put(slice(first, first := first + len(part.status)), part)
            advance(len(part.status))
    return answers


def _save(solved: Generator[dict, None, None], out: PathLike, format: str, advance: Callable) -> SavedResults:
    from opfnet.io.saved import save_chunks

    with closing(solved):
        return save_chunks(solved, out, format, advance)


def in_chunks(
    case: Case,
    scenarios: Scenarios | None,
    solve_rows: Callable[[slice, Batch, Answers], None],
    size: int,
    workers: int | None,
    label: str,
    progress: bool | None,
) -> Answers:
    """Call `solve_rows` on chunks of `size` scenarios. Memory is the answers, and one chunk for each worker."""
    n = 1 if scenarios is None else len(scenarios)
    answers = Answers.allocate(network_of(case), n)

    def work(first: int) -> int:
        rows = slice(first, first + size)
        part = answers if n <= size else answers.take(rows)
        part.clear()
        solve_rows(rows, make_batch(case, scenarios if scenarios is None or n <= size else scenarios[rows]), part)
        return len(part.status)

    workers = count_workers(1 if n <= size and workers is None else workers)
    if n <= size:
        work(0)
        return answers
    with progress_bar(label, n, progress) as advance:
        for done in in_order(work, range(0, n, size), workers):
            advance(done)
    return answers


def _engine(case: Case, method: str, n: int, options: dict[str, Any]) -> tuple[Engine, int]:
    """The function that solves a chunk, and the number of scenarios in one."""
    if method not in ("ac", "ipopt", "nn"):
        from opfnet.convex import OPTIONS, solve_convex

        refuse_others(method, options, OPTIONS[method])
        return lambda batch, answers, base: solve_convex(case, batch, answers, method, base, **options), 8
    refuse_others(method, options, ())
    if method == "ipopt":
        from opfnet.exact.ipopt import solve_with_ipopt

        return lambda batch, answers, start: solve_with_ipopt(case, batch, answers, start), 4
    from opfnet.exact.ladder import chunk_size, lanes_for, solve_exactly

    if method == "nn":
        return lambda batch, answers, predicted: _accept(case, batch, answers, predicted), chunk_size(case)
    return partial(solve_exactly, case, width=lanes_for(n)), chunk_size(case)


def refuse_others(method: str, options: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in options.keys() - known:
        raise InputError(f"method {method!r} takes {', '.join(known) or 'no options'}, got {name}={options[name]!r}")


def require_model(model: Any, case: Case) -> None:
    """Refuse whatever is neither None nor a model of `case`."""
    if model is not None:
        if not hasattr(model, "require_case"):
            raise InputError(f"model: expected one from opfnet.train or opfnet.load_model, got {model!r}")
        model.require_case(case)


def given_start(case: Case, method: str, model: Model | None, start: Any, n: int) -> Point | None:
    """Check `model` and `start`, and return the start or base point unless it is the model's to predict."""
    if model is not None and start is not None:
        raise InputError("expected model= or start=, got both")
    require_model(model, case)
    if model is not None or method not in TAKE_A_START:
        return None
    if method == "nn":
        raise InputError("method 'nn' needs model=, from opfnet.train or opfnet.load_model")
    if start is None and method in NEED_A_BASE:
        start = case.built(_nominal_optimum)
    if start is None:
        return None
    point = start.answers.point if isinstance(start, Solution) else _from_voltages(case, start)
    widths = tuple(values.shape[1] for values in point)
    if widths != point_widths(network_of(case)) or len(point.va) not in (1, n):
        raise InputError(
            f"start: expected 1 or {n} rows for the {case.n_bus} buses of {case.name}, got {point.va.shape}"
        )
    return point


def _nominal_optimum(case: Case) -> Solution:
    """For a case that cannot serve its own load, this is the state in which it serves the most."""
    nominal = solve(case)
    if nominal.status == "failed":
        raise InputError(f"{case.name} has no optimum of its own to use as a base point: give model= or start=")
    if nominal.status == "infeasible":
        return replace(nominal, answers=nominal.answers._replace(point=_from_voltages(case, nominal.voltage)))
    return nominal


def _from_voltages(case: Case, voltages: Any) -> Point:
    voltages = np.atleast_2d(voltages)
    if voltages.dtype.kind != "c" or voltages.ndim != 2 or voltages.shape[1] != case.n_bus:
        raise InputError(
            f"start: expected a Solution or complex voltages for {case.n_bus} buses, "
            f"got {voltages.dtype} of shape {voltages.shape}"
        )
    voltages = np.where(make_batch(case).reference[:, network_of(case).node] < 0, 1, voltages)
    if not (np.isfinite(voltages) & (voltages != 0)).all():
        raise InputError("start: expected finite, non-zero voltages, got others")
    unknown = (np.full((len(voltages), width), np.nan) for width in point_widths(network_of(case))[2:])
    return Point(np.angle(voltages), np.abs(voltages), *unknown)


def _accept(case: Case, batch: Batch, answers: Answers, predicted: Point | None) -> None:
    """Take a prediction as the answer."""
    assert predicted is not None
    answers.point.put(slice(None), predicted)
    answers.cost[:], answers.violation[:] = check(network_of(case), batch, predicted, answers.flow)[:2]
    answers.status[:] = np.where(np.isfinite(answers.cost + answers.violation), Status.APPROXIMATE, Status.FAILED)
    answers.engine[:], answers.time[:] = ENGINES.index("network"), 0.0


def _explain(case: Case, method: str, batch: Batch, answers: Answers) -> None:
    """Give the scenarios that a method other than "ac" found infeasible the load that cannot be served."""
    if method == "ac":
        return
    rows = np.flatnonzero((answers.status == Status.INFEASIBLE) | batch.stranded.any(axis=1))
    if not len(rows):
        return
    from opfnet.exact.ladder import solve_exactly

    exact = Answers.blank(network_of(case), len(rows))
    solve_exactly(case, batch.take(rows), exact, None, 1)
    agreed = exact.status == Status.INFEASIBLE
    exact = exact._replace(engine=answers.engine[rows], iterations=answers.iterations[rows], time=answers.time[rows])
    answers.put(rows[agreed], exact.take(agreed))
    if method != "dc":  # the DC model is another problem, and has verdicts of its own
        answers.status[rows[exact.status == Status.OPTIMAL]] = Status.FAILED
