"""One entry to every method."""

from __future__ import annotations

import inspect
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from opfnet.grid.answers import Answers, Point
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.network import require_hard_limits
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import DEVICES, card_for
from opfnet.methods.prediction import Predictor
from opfnet.methods.registry import Engine, Method, names_of, require_method
from opfnet.methods.steps import has_steps, in_whole_steps
from opfnet.methods.verdicts import cross_examine
from opfnet.results.layouts import FORMATS
from opfnet.results.solution import Solution
from opfnet.run.pipeline import Chunk, Pipeline, Workers, checked_parts
from opfnet.run.starting import around_default_base, checked_start, nominal_optimum
from opfnet.support.errors import InputError, require_choice, require_options
from opfnet.support.files import PathLike

if TYPE_CHECKING:
    from opfnet.results.saved import SavedResults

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
    model: Predictor | None = None,
    start: Any = None,
    controls: Any = None,
    continuous: bool = False,
    verify: bool = False,
    certify: bool = False,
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
        With neither, "qcac" and "tangent" work around the case's own optimum. Where that would be the answer
        itself, they make their own base point in rounds from flat voltages.
    controls: any of "taps", "shifts" and "shunts": the exact methods also set these, within the ranges that the case
        gives, and in whole steps where it gives those.
    continuous: let the controls stand between their steps.
    verify: have the exact solver check that each scenario can be served, and fail a grossly wrong approximation.
    certify: also solve the SOC relaxation, for each optimum's `bound` and `gap`, and whether a verdict is `proved`.
    out: a folder to which the tables are written as they are solved, in `format`, "parquet", "csv" or "xlsx".
        The result is then a SavedResults, and `scenarios` may be any iterable of Scenarios, such as a generator.
        The same call takes up an interrupted run.
    workers: threads; by default one for each core.
    device: "cuda" runs the method "ac" on an NVIDIA GPU.
    scheduler: the address of a Dask scheduler, or a Client, whose workers then solve.
    progress: whether to show a bar; by default it appears after two seconds.
    options: `tolerance` lets "ac" stop at that violation, with the status "approximate". The convex methods take
        `solver`, `rounds`, `penalty` and `split`.
    """
    if not isinstance(out, str | os.PathLike | None):
        raise InputError(f"out: expected the path of a folder, got {out!r}")
    format = require_choice("format", format, FORMATS)
    if out is None and isinstance(scenarios, Iterator):
        raise InputError("scenarios: expected opfnet.Scenarios, got an iterator, which needs a folder as out=")
    if out is None and scenarios is not None and not isinstance(scenarios, Scenarios):
        raise InputError(f"scenarios: expected opfnet.Scenarios(pd=..., qd=...), got {type(scenarios).__name__}")
    # A solution keeps its scenarios, and the caller may go on to fill the same arrays with others.
    scenarios = scenarios.copy() if out is None and isinstance(scenarios, Scenarios) else scenarios
    pipeline = prepare(
        case, scenarios, method=method, model=model, start=start, controls=controls, continuous=continuous,
        verify=verify, certify=certify, workers=workers, device=device, scheduler=scheduler, progress=progress,
        **options,
    )  # fmt: skip
    if out is None:
        return pipeline.gather()
    from opfnet.run.streaming import save_stream

    return save_stream(pipeline, out, format)


def prepare(
    case: Case,
    scenarios: Parts | None = None,
    *,
    method: str = "ac",
    model: Predictor | None = None,
    start: Any = None,
    controls: Any = None,
    continuous: bool = False,
    verify: bool = False,
    certify: bool = False,
    workers: int | None = None,
    device: str = "cpu",
    scheduler: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> Pipeline:
    """Check the arguments of `solve`. `prepare(...).stream(digest)` then solves chunk by chunk, in flat memory."""
    case, facts = with_controls(require_case(case), controls), require_method(method)
    if case.controls and not facts.is_exact:
        raise InputError(f"controls: method {facts.name!r} cannot set {' or '.join(case.controls)}; an exact one can")
    if certify and case.controls:
        raise InputError("certify: the relaxation cannot set taps, shifts or shunts, so it gives no bound for them")
    if certify:
        require_hard_limits(case, "the relaxation of certify")
    if continuous and not case.controls:
        raise InputError("continuous: expected it with controls=, got none")
    is_stepped = not continuous and has_steps(case)
    require_options(f"method {facts.name!r}", options, facts.options, _ARGUMENTS)
    parts: Iterable[Scenarios | None]
    if isinstance(scenarios, Iterable):
        if isinstance(scenarios, Sequence):  # a bad part is refused before the work
            deque(checked_parts(case, scenarios), 0)
        parts, n = checked_parts(case, scenarios), None
    else:
        whole = None if scenarios is None else check_scenarios(case, scenarios)
        parts, n = [whole], 1 if whole is None else len(whole)
    point, size = checked_start(case, facts, model, start, n or 1), facts.chunk_size(case, **options)
    workers = 1 if not facts.is_threaded and workers is None and scheduler is None else workers
    if require_choice("device", device, DEVICES) != "cpu" and not facts.runs_on_gpu:
        others = ", ".join(map(repr, names_of("runs_on_gpu")))
        raise InputError(
            f"device: expected 'cpu' for the method {facts.name!r}, got {device!r}; only {others} runs on a GPU"
        )
    model = model if facts.takes_start else None
    # The number of lanes, and with it the last digits, depends on whether there are fewer than three scenarios.
    settings = [facts.name, case.controls, sorted(options.items()), bool(verify), bool(certify), device, min(n or 3, 3)]
    inputs = partial(_inputs, case, model, [*settings, is_stepped])
    model = model if model is None or facts.needs_model else model.as_start
    if card := card_for(device, case, n or sys.maxsize, workers, scheduler):
        options, size, workers = options | {"card": card}, card.plan.chunk, card.plan.streams
        model = model and model.on_gpu()
    if model is not None and facts.trusts_predictions:
        options = options | {"predicted": True}
    engine = facts.engine(facts.name, case, n or sys.maxsize, **options)
    if facts.needs_base and point is None and model is None:
        engine = around_default_base(case, facts, engine)
        point = None if scenarios is None else case.built(nominal_optimum)
    width, trial = lanes_for(n or sys.maxsize), None
    if not facts.explains:
        engine, trial = partial(_examined, case, facts, engine, bool(verify), width), engine
    if is_stepped:
        engine = in_whole_steps(case, engine, trial)
    fill = partial(_fill, case, model, engine, bool(certify), width)
    return Pipeline(case, facts.name, fill, parts, n, point, size, Workers(workers, scheduler, progress), inputs)


_ARGUMENTS = tuple(inspect.signature(solve).parameters)[:-1]


def _inputs(case: Case, model: Predictor | None, settings: list[Any]) -> tuple[str, dict[str, Array]]:
    """A model is known by what it predicts."""
    predicted = {} if model is None else model.predict_batch(make_batch(case))[0]._asdict()
    return repr(settings), predicted


def _examined(
    case: Case, method: Method, engine: Engine, verify: bool, width: int,
    batch: Batch, answers: Answers, start: Point | None,
) -> None:  # fmt: skip
    engine(batch, answers, start)
    cross_examine(case, method, batch, answers, verify, width)


def _fill(
    case: Case, model: Predictor | None, engine: Engine, certify: bool, width: int,
    chunk: Chunk, batch: Batch, answers: Answers,
) -> None:  # fmt: skip
    if model is None:
        engine(batch, answers, chunk.start)
    else:
        began = time.perf_counter()
        predicted, extrapolating = model.predict_batch(batch)
        each = (time.perf_counter() - began) / batch.n
        if case.controls:
            predicted = predicted._replace(setting=np.full((batch.n, answers.point.setting.shape[1]), np.nan))
        engine(batch, answers, predicted)
        answers.time[:] += each
        answers.extrapolating[:] = extrapolating
    if certify:
        from opfnet.methods.convex import driver

        driver.certify(case, batch, answers, width)
