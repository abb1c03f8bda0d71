"""Scenarios as a stream of small chunks, each whole in itself, for solves that run elsewhere or outgrow memory."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from opfnet.errors import InputError
from opfnet.grid.answers import Point
from opfnet.grid.batch import check_scenarios
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios


class Chunk(NamedTuple):
    scenarios: Scenarios | None
    start: Point | None


def start_of(start: Point | None, rows: slice) -> Point | None:
    """A start has a row for each scenario, or one for all."""
    return start if start is None or len(start.va) == 1 else start.take(rows)


def split(parts: Iterable[Scenarios | None], start: Point | None, size: int) -> Iterator[Chunk]:
    """Copies of at most `size` scenarios. Those without labels get their position among all."""
    done = 0
    for part in parts:
        if part is None:
            yield Chunk(None, start)
            continue
        for first in range(0, len(part), size):
            rows = slice(first, first + size)
            some = part[rows].copy()
            labels = np.arange(done, done + len(some)) if some.index is None else some.index.copy()
            yield Chunk(replace(some, index=labels), start_of(start, rows))
            done += len(some)


def checked_parts(case: Case, parts: Iterable[Scenarios]) -> Iterator[Scenarios]:
    """Each part aligned with the case, as it is drawn from `parts`."""
    first_kind = None
    for k, part in enumerate(parts):
        try:
            part = check_scenarios(case, part)
        except InputError as error:
            raise InputError(f"part {k} of the scenarios: {error}") from error
        kind = _kind_of_labels(part)
        first_kind = first_kind or kind
        if kind != first_kind:
            raise InputError(f"part {k} of the scenarios: expected {first_kind} as in part 0, got {kind}")
        yield part
    if first_kind is None:
        raise InputError("scenarios: expected at least one part, got none")


def _kind_of_labels(part: Scenarios) -> str:
    """All parts share one column of labels in each file."""
    if part.index is None:
        return "no index"
    return f"an index of {'text' if part.index.dtype.kind in 'OU' else part.index.dtype}"
