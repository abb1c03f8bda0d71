"""What a method finds for a batch, in per unit and radians."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from opfnet.grid.network import Network
from opfnet.grid.tables import Array


class Status(IntEnum):
    FAILED = 0
    OPTIMAL = 1
    APPROXIMATE = 2
    BOUND = 3
    INFEASIBLE = 4
    CONVERGED = 5


ENGINES = ("none", "block", "ipopt", "clarabel", "mosek", "network", "highs", "scip", "scs", "cuda")


DUALS = ("price", "vm_dual", "rating_dual", "angle_dual", "row_dual")


class Point(NamedTuple):
    """Primal and dual values, a row for each scenario. Duals are in $/h for each p.u. or radian.

    The dual of a limit is what easing it would save. For a range it is positive at the top and negative at the bottom.
    """

    va: Array  #: (n, n_bus)
    vm: Array  #: (n, n_bus)
    injection: Array  #: (n, n_injection)
    price: Array  #: (n, 2 n_bus) of P and then Q demand
    vm_dual: Array  #: (n, n_bus)
    rating_dual: Array  #: (n, 2 n_branch) from ends and then to ends
    angle_dual: Array  #: (n, n_branch)
    row_dual: Array  #: (n, n_row)
    setting: Array  #: (n, n_setting) tap ratios, phase shifts, and the positions of banks

    @classmethod
    def unknown(cls, network: Network, n: int, **known: Array) -> Point:
        """All NaN, but for the fields given."""
        widths = point_widths(network).items()
        return cls(**{name: np.full((n, width), np.nan) for name, width in widths if name not in known}, **known)

    def duals(self) -> tuple[Array, ...]:
        return tuple(getattr(self, name) for name in DUALS)

    def take(self, rows: Array | slice) -> Point:
        return Point(*(values[rows] for values in self))

    def of(self, rows: Array | slice) -> Point:
        """As `take`, for a point that may have one row for all scenarios."""
        return self if len(self.va) == 1 else self.take(rows)

    def put(self, rows: Array | slice, other: Point) -> None:
        for ours, theirs in zip(self, other, strict=True):
            ours[rows] = theirs


def point_widths(network: Network) -> dict[str, int]:
    """The number of columns in each field of a Point."""
    n_bus, n_branch = network.n_bus, network.n_branch
    return {
        "va": n_bus, "vm": n_bus, "injection": len(network.injections),
        "price": 2 * n_bus, "vm_dual": n_bus, "rating_dual": 2 * n_branch, "angle_dual": n_branch,
        "row_dual": len(network.rows), "setting": len(network.controls.nominal),
    }  # fmt: skip


#: The types of the fields of Answers that have one value for each scenario, and what all but the point are when blank.
_NARROW = tuple(map(np.dtype, (float, float, np.int8, np.int8, np.int32, float, bool, float, float)))
_BLANKS = (np.nan,) * 3 + tuple(np.nan if kind.kind == "f" else 0 for kind in _NARROW)


class Answers(NamedTuple):
    """Arrays that a method fills in place. What it does not give stays NaN."""

    point: Point
    flow: Array  #: (n, 4 n_branch) p_from, p_to, q_from, q_to
    shed: Array  #: (n, n_bus) P demand that is not served, at most the bus's demand; Q goes with it
    imbalance: Array  #: (n, 2 n_bus) P and Q that is still missing after shedding; negative is a surplus
    cost: Array  #: (n,) $/h of the dispatch in `point`, or the bound of a relaxation
    violation: Array  #: (n,) the checker's worst violation
    status: Array  #: (n,) Status
    engine: Array  #: (n,) position in ENGINES
    iterations: Array  #: (n,)
    time: Array  #: (n,) seconds
    extrapolating: Array  #: (n,) a model was used outside its training data
    bound: Array  #: (n,) $/h below which no AC solution lies: +inf if there is none, and NaN if it was not sought
    continuous_cost: Array  #: (n,) $/h if the controls could stand between their steps; NaN unless steps were sought

    @classmethod
    def blank(cls, network: Network, n: int) -> Answers:
        """Answers for `n` scenarios, all failed so far."""
        answers = cls.allocate(network, n)
        answers.clear()
        return answers

    @classmethod
    def allocate(cls, network: Network, n: int) -> Answers:
        """Uninitialised answers, for threads that each `clear` their own part."""
        wide = [np.empty((n, width)) for width in (4 * network.n_branch, network.n_bus, 2 * network.n_bus)]
        narrow = [np.empty(n, kind) for kind in _NARROW]
        return cls(Point(*[np.empty((n, width)) for width in point_widths(network).values()]), *wide, *narrow)

    def arrays(self) -> Iterator[Array]:
        yield from self.point
        yield from self[1:]

    def is_infeasible(self) -> Array:
        return self.status == Status.INFEASIBLE

    def clear(self, rows: Array | slice = slice(None)) -> None:
        for values in self.point:
            values[rows] = np.nan
        for values, blank in zip(self[1:], _BLANKS, strict=True):
            values[rows] = blank

    def take(self, rows: Array | slice) -> Answers:
        """A view for a slice; a copy for positions or a mask."""
        return Answers(self.point.take(rows), *(values[rows] for values in self[1:]))

    def put(self, rows: Array | slice, other: Answers) -> None:
        for ours, theirs in zip(self.arrays(), other.arrays(), strict=True):
            ours[rows] = theirs
