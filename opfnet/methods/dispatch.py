"""What all power-flow problems give the kernel: buses and rows as nodes, injections and shedding as units.

Nodes are the buses, then the rows, then whatever a problem adds. Units are the injections, then a slack for each row,
then, where load may be shed, one for each bus. In compiled code here `work` is the view of one lane.
"""

from __future__ import annotations

import inspect
import math
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, shed_ratio
from opfnet.grid.case import Case
from opfnet.grid.network import Network, network_of
from opfnet.grid.tables import Array
from opfnet.kernel.graph import Units, record, records
from opfnet.kernel.lanes import inlined
from opfnet.kernel.limits import PROXIMAL
from opfnet.kernel.memory import LIMIT, Record, Work
from opfnet.kernel.nodes import NARROW
from opfnet.kernel.ordering import Ordering, order
from opfnet.kernel.problem import Problem, Settings
from opfnet.kernel.units import start_unit

FAR = 1e4  #: p.u. beyond the whole demand; stands in for an infinite bound

#: The files outside the kernel whose compiled code every problem holds.
SOURCES = (Path(__file__), Path(__file__).with_name("angles.py"), Path(inspect.getfile(shed_ratio)))

#: A branch end. `source` is its place in `rating` and `rating_dual`.
END = record("node source", "own_p own_q mutual_p mutual_q")
#: In the workspace: its rating. `per_rating` is 1 / rating², and 0 without one.
RATED = (("limit", LIMIT), "per_rating")

inlined(shed_ratio)


def ordering_of(case: Case) -> Ordering:
    """For a problem that joins only what branches and units join."""
    network = network_of(case)
    return order(np.hstack([network.ends, units_of(network, False).edges()]), network.n_bus + len(network.rows))


def end_data(network: Network, ordering: Ordering, source: Array, weight: Array | float = 1.0) -> Array:
    own, mutual = weight * network.own.ravel()[source], weight * network.mutual.ravel()[source]
    return records(
        END, node=ordering.position[network.ends.ravel()[source]], source=source, own_p=own.real, own_q=own.imag,
        mutual_p=mutual.real, mutual_q=mutual.imag,
    )  # fmt: skip


def nodes_of(network: Network, dtype: np.dtype, n_own: int = 0) -> Array:
    """For a problem that adds `n_own` nodes."""
    n_bus, n_row = network.n_bus, len(network.rows)
    nodes = records(dtype, v_held=np.repeat([False, True, False], [n_bus, n_row, n_own]), softness=1e-12)
    nodes["softness"][n_bus : n_bus + n_row] = PROXIMAL  # it may be eliminated before anything that it limits
    return nodes


def units_of(network: Network, sheds: bool) -> Units:
    injections, rows, n_bus = network.injections, network.rows, network.n_bus
    bus, spans = injections.row % n_bus, injections.second_row % n_bus != injections.row % n_bus
    shares = np.zeros((2, len(injections)))
    for row, share in ((injections.row, 1.0), (injections.second_row, injections.second_share * ~spans)):
        shares[row // n_bus, np.arange(len(injections))] += share
    others = np.r_[n_bus : n_bus + len(rows), : n_bus * sheds]
    # A balance is what is drawn less what is fed, so a row's value is drawn from it.
    in_rows = rows.of_injections.tocoo()
    unit, node = np.r_[np.flatnonzero(spans), in_rows.col], np.r_[injections.second_row[spans], n_bus + in_rows.row]
    shape = len(injections) + len(others), n_bus + len(rows)
    feeds = sparse.csr_array((np.r_[injections.second_share[spans], -in_rows.data], (unit, node)), shape)
    return Units(np.r_[bus, others], np.r_[shares[0], np.ones(len(others))], np.r_[shares[1], 0 * others], feeds)


@inlined
def row_of(values: Array, k: int) -> int:
    """An array has a row for each scenario, or one for all."""
    return min(k, len(values) - 1)


@inlined
def load_rating(end: Record, rating: float, dual: float) -> None:
    """The limit is on the square of the flow, and `dual` is that of the rating itself."""
    end.per_rating = 1 / (rating * rating)
    end.limit.z = 0.5 * dual * rating if end.per_rating > 0 else 0.0


@inlined
def plain_dual(end: Record, allowed: float, stretch: float) -> float:
    """That dual. `allowed` is |V|² for a limit on current, and else 1. A soft rating is `stretch` times as high."""
    return 2 * end.limit.z * math.sqrt(end.per_rating * allowed * max(end.limit.h / stretch + allowed, 0.0))


@inlined
def dearest(batch: Batch, k: int) -> float:
    """The largest marginal cost of any injection that can move."""
    costs, lowers, uppers = row_of(batch.cost, k), row_of(batch.lower, k), row_of(batch.upper, k)
    found = 0.0
    for j in range(batch.cost.shape[1]):
        lower, upper = batch.lower[lowers, j], batch.upper[uppers, j]
        if upper - lower > NARROW:
            reach = max(abs(lower) if lower > -FAR else 1.0, abs(upper) if upper < FAR else 1.0)
            found = max(found, abs(batch.cost[costs, j, 1]) + 2 * abs(batch.cost[costs, j, 2]) * reach)
    return found if found > 0 else 1.0


@inlined
def load_units(problem: Problem, settings: Settings, batch: Batch, start: Point, k: int, work: Work) -> None:
    """Once the nodes have their prices, and their demand in `pd` and `qd`."""
    at, costs, per_cost = row_of(start.va, k), row_of(batch.cost, k), 1 / work.control[0].cost_scale
    n_injection, n_row, far = batch.lower.shape[1], batch.row_lower.shape[1], FAR
    for i in range(batch.load.shape[1]):
        far += 2 * abs(batch.load[k, i])
    for j in range(len(work.units)):
        unit, data = work.units[j], problem.graph.units[j]
        source, node = int(data.source), work.nodes[data.node]
        unit.constant, unit.linear, unit.quadratic, unit.q = 0.0, 0.0, 0.0, data.q
        if source < n_injection:
            lower, upper = batch.lower[row_of(batch.lower, k), source], batch.upper[row_of(batch.upper, k), source]
            unit.constant = batch.cost[costs, source, 0] * per_cost
            unit.linear = batch.cost[costs, source, 1] * per_cost
            unit.quadratic = batch.cost[costs, source, 2] * per_cost
            x = start.injection[at, source]
        elif source < n_injection + n_row:
            lower = batch.row_lower[row_of(batch.row_lower, k), source - n_injection]
            upper = batch.row_upper[row_of(batch.row_upper, k), source - n_injection]
            x = upper if node.x.p > 1e-4 else lower if node.x.p < -1e-4 else math.nan
            x = x if math.isfinite(x) else math.nan
        else:
            lower, upper = 0.0, max(node.pd, 0.0)
            unit.linear, unit.q = settings.shed_price, shed_ratio(node.pd, node.qd)
            x = min(settings.elastic_start, 0.5 * upper)
        start_unit(problem, work, j, x, lower, upper, far)


@inlined
def store_units(problem: Problem, work: Work, found: Any, k: int) -> None:
    n_injection, n_row = found.point.injection.shape[1], found.point.row_dual.shape[1]
    for j in range(len(work.units)):
        unit, source = work.units[j], int(problem.graph.units[j].source)
        x = min(max(unit.x, unit.lower), unit.upper)
        if source < n_injection:
            found.point.injection[k, source] = x
        elif source >= n_injection + n_row:
            found.shed[k, source - n_injection - n_row] = x
