"""What the kernel knows of a case, the same for every scenario. Buses are numbered in the order of elimination."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opfnet.exact.kernel.factor import Schedule
from opfnet.grid.tables import Array


def _record(indices: str, numbers: str, **nested: np.dtype) -> np.dtype:
    fields = [(name, np.uint32) for name in indices.split()] + [(name, float) for name in numbers.split()]
    return np.dtype([*fields, *nested.items()], align=True)


#: `row` is always the element's place in the arrays of a Batch and a Point.
BUS = _record("row vm_held", "shunt_p shunt_q current_p current_q vm_min vm_max")
#: `per_rating` is 1 / rating², and 0 without one. `dual_row` is the end's place in `rating_dual`.
END = _record("bus dual_row", "own_p own_q mutual_p mutual_q per_rating")
#: The `near` end is the one eliminated later: the row of the branch's block. Parallel branches share that block.
BRANCH = _record("row block is_first", "limits_current", near=END, far=END)
#: Limits on va[near] - va[far], which is `sign` times the angle across the branch.
ANGLE = _record("row block near far", "sign lower upper")
#: A unit feeds `p` and `q` into the balances of `bus`. A DC line also feeds `share` into the P balance of `other`.
#: Rows past the injections stand for the shedding of a bus's demand.
UNIT = _record("row bus other block", "p q share")


class Model(NamedTuple):
    buses: Array
    units: Array
    branches: Array
    angles: Array
    schedule: Schedule
    va_reference: Array  #: (n_bus,) by row


class Settings(NamedTuple):
    """Costs and prices are in units of the scenario's dearest marginal cost, divided by `cost_weight`."""

    cost_weight: float = 1.0
    elastic_price: float = 1e3  #: of power that appears or vanishes at a bus
    shed_price: float = 0.0  #: of unserved demand; at 0 nothing is shed
    doubtful_price: float = 900.0  #: a higher price at any bus suggests infeasibility, and ends the solve
    barrier: float = 0.1  #: the least s·z at the start
    floor: float = 0.7  #: the least slack at the start, of a limit without a dual
    elastic_start: float = 5e-3
    primal_stride: float = 1.5  #: how far a step may go, as a multiple of the way to the nearest limit
    dual_stride: float = 2.0
    least_kept: float = 0.05  #: the share of a slack or dual that is left after a step, however far that goes
    max_iterations: int = 250
    patience: int = 60  #: iterations without progress after which to give up
