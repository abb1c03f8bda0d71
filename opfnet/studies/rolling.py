"""A long profile in rolling windows. Each is solved with some periods after it, and the next starts from its end.

So that several cores can work, the profile is first cut at seams. A short solve around each finds the state there.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from opfnet.grid.answers import Answers, Status
from opfnet.grid.batch import Batch, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.linked.links import Links
from opfnet.methods.linked.solver import Course, solve_linked
from opfnet.methods.steps import held_batch
from opfnet.results.solution import Solution
from opfnet.run.pipeline import Workers
from opfnet.run.solving import solve
from opfnet.studies.horizon import Horizon
from opfnet.studies.linking import Linking, with_storage

R = TypeVar("R")

STRETCH = 6  #: windows between two seams


class State(NamedTuple):
    """Between two periods."""

    at: int  #: the later one, in the order of time
    energy: Array | None  #: (n_store,) MWh; None at the end, where a store must hold at least what it started with
    pg: Array  #: (n_gen,) MW from which, or to which, units ramp; NaN if they are free
    share: float = 1.0  #: of its ramp that a unit has for that


class Piece(NamedTuple):
    """Some periods that follow each other."""

    rows: Array  #: of the input
    solution: Solution
    course: Course


@dataclass(frozen=True, eq=False)
class Rolling:
    case: Case
    scenarios: Scenarios
    method: str
    linking: Linking
    horizon: Horizon
    in_steps: bool  #: controls keep to whole steps

    def stream(self, digest: Callable[[Piece], R], workers: Workers) -> Generator[R, None, None]:
        """`digest` of each piece, in the order of time. The pieces do not depend on the workers."""
        n, (window, ahead, has_seams) = len(self.linking.order), self.horizon
        first, last = self._free(0), self._free(n)._replace(energy=None)
        count = round(n / (STRETCH * max(window, ahead))) if has_seams else 1
        if count < 2:
            pieces, alone = self._roll(first, last), Workers(1, None, workers.progress)
            yield from alone.map(lambda piece: (len(piece.rows), digest(piece)), pieces, self.method, n)
            return

        def stretch(ends: tuple[State, State]) -> tuple[int, R]:
            return ends[1].at - ends[0].at, digest(self._whole(*ends))

        places = (n * np.arange(1, count) // count).tolist()
        seams: Iterable[State] = map(self._free, places)
        if self.linking.kinds:
            seams = workers.map(lambda at: (1, self._seam(at)), places, "seams", len(places))
        yield from workers.map(stretch, pairwise([first, *seams, last]), self.method, n)

    def _free(self, at: int) -> State:
        return State(at, self.linking.energy_start, np.full(self.case.n_gen, np.nan))

    def _seam(self, near: int) -> State:
        """The periods on its two sides each get half of a ramp, from the middle of the move between them."""
        ahead = self.horizon.look_ahead
        piece = self._whole(self._free(near - ahead), self._free(near + ahead)._replace(energy=None), 2 * ahead)
        cut = _calmest(piece, ahead, ahead - ahead // 4, ahead + ahead // 4)
        pg = piece.solution.pg[cut - 1 : cut + 1].mean(axis=0)
        return State(near - ahead + cut, piece.course.energy[cut - 1], pg, 0.5)

    def _whole(self, first: State, last: State, window: int | None = None) -> Piece:
        pieces = list(self._roll(first, last, window))
        rows = np.concatenate([piece.rows for piece in pieces])
        answers, done = Answers.allocate(network_of(self.case), len(rows)), 0
        for piece in pieces:
            answers.put(slice(done, done := done + len(piece.rows)), piece.solution.answers)
        course = Course(*map(np.concatenate, zip(*(piece.course for piece in pieces), strict=True)))
        return Piece(rows, Solution(self.case, self.scenarios[rows], self.method, answers), course)

    def _roll(self, state: State, last: State, window: int | None = None) -> Iterator[Piece]:
        usual = window or self.horizon.window, self.horizon.look_ahead
        kept, ahead = usual
        while state.at < last.at:
            is_last = state.at + kept + ahead >= last.at
            end = last if is_last else self._free(state.at + kept + ahead)._replace(energy=None)
            piece = self._solve(state, end)
            if len(piece.rows) > 1 and (piece.solution.answers.status == Status.FAILED).all():
                # A shorter window leaves out the period on which the solvers stall, or at last holds it alone.
                ahead = min(ahead, len(piece.rows) // 4)
                kept = len(piece.rows) // 2 - ahead
                continue
            cut = len(piece.rows) if is_last else _calmest(piece, kept, kept - kept // 4, kept)
            yield Piece(piece.rows[:cut], piece.solution[:cut], Course(*(values[:cut] for values in piece.course)))
            pg = np.where(piece.solution.status[cut - 1] == "failed", np.nan, piece.solution.pg[cut - 1])
            state, (kept, ahead) = State(state.at + cut, piece.course.energy[cut - 1], pg), usual

    def _solve(self, first: State, last: State) -> Piece:
        case, linking, stores = self.case, self.linking, self.case.storage
        rows, hours = (values[first.at : last.at] for values in (linking.order, linking.hours))
        moves = linking.moves[first.at : last.at + 1].copy()
        moves[[0, -1]] *= [[first.share], [last.share]]
        assert first.energy is not None
        if last.energy is None:
            least = linking.energy_start
            if last.at < len(linking.order):  # a short window must not ask for more than can be charged
                least = np.minimum(
                    least, first.energy + 0.5 * hours.sum() * (stores.power * stores.efficiency)[linking.stores]
                )
            after = np.stack([least, stores.energy[linking.stores]])
        else:
            after = np.stack([last.energy, last.energy])
        links = Links(
            tuple(linking.stores.tolist()), linking.q_range, hours, moves, first.pg, last.pg, first.energy, after
        )
        scenarios = self.scenarios[rows]

        def solved(batch: Batch) -> Piece:
            answers, course = Answers.blank(network_of(case), len(rows)), Course.idle(links)
            solve_linked(case, batch, answers, None, links, course, self.method == "ipopt")
            return Piece(rows, Solution(case, scenarios, self.method, answers), course)

        piece = solved(batch := make_batch(case, scenarios))
        if self.in_steps:
            # Each period finds its steps on its own, with the stores as planned. They are then held.
            loaded = with_storage(case, scenarios, linking.stores, piece.course.output, piece.course.q)
            piece = solved(held_batch(case, batch, solve(case, loaded, workers=1, progress=False).answers))
        return piece


def _calmest(piece: Piece, preferred: int, first: int, last: int) -> int:
    """Where to cut, from before period `first` to before `last`. Ramps that bind would leave the next no freedom."""
    answers = piece.solution.answers
    places = np.arange(first, min(last, len(piece.rows) - 1) + 1)
    if not len(places):
        return preferred
    price = np.abs(answers.point.price).max(axis=1)
    is_strained = (answers.status != Status.OPTIMAL) | piece.course.relieves
    binding = (np.abs(piece.course.ramp_dual[places, 0]) > 1e-3 * price[places, None]).sum(axis=1)
    return int(
        places[np.lexsort([np.abs(places - preferred), binding, 1 * is_strained[places] + is_strained[places - 1]])[0]]
    )
