"""One period of a grid with storage: four more injections for each store, after all others."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, make_batch, nominal_batch
from opfnet.grid.case import Case
from opfnet.grid.injections import Injections
from opfnet.grid.network import Network, build_network, network_of
from opfnet.grid.rows import joined, make_rows
from opfnet.grid.tables import Array
from opfnet.grid.tiling import row_packs
from opfnet.methods.ac.analysis import cold_start

#: A store's injections. The first is 0 or less. The last feeds no bus, and is what it holds at the end of the period.
CHARGE, DISCHARGE, REACTIVE, ENERGY = range(4)


@dataclass(frozen=True, eq=False)
class Period:
    """A store that a generator stands for feeds no bus itself. A row ties it to that unit, which keeps its costs."""

    case: Case
    stores: Array  #: rows of the storage table
    network: Network
    entries: Array  #: (4, n_store) among the injections
    output: sparse.csr_array  #: (n_gen, n_injection) gives pg

    def of_stores(self, name: str) -> Array:
        return getattr(self.case.storage, name)[self.stores]

    def prices(self, point: Point) -> Array:
        """(n, n_store) at their buses."""
        return point.price[:, self.network.node[self.of_stores("bus")]]

    def batch(self, batch: Batch, q_range: Array, hour: float) -> Batch:
        """With a row for each period in the bounds and costs. Energy is in p.u. times `hour`."""
        case, plain, unit = self.case, network_of(self.case), self.of_stores("generator")
        bus = self.of_stores("bus")
        is_live = (batch.reference[:, plain.node[bus]] >= 0) & case.buses.in_service[bus]
        power, zero = self.of_stores("power") * is_live, np.zeros(is_live.shape)
        q_min, q_max = np.where(is_live & (unit < 0), q_range[:, None], 0.0)
        lower = -power, zero, q_min, zero + self.of_stores("energy_min") / hour
        upper = zero, power, q_max, zero + self.of_stores("energy") / hour
        tied = np.zeros((1, np.count_nonzero(unit >= 0)))
        more = {
            "lower": np.hstack(lower) / case.base_mva,
            "upper": np.hstack(upper) / case.base_mva,
            "cost": np.zeros((1, self.entries.size, batch.cost.shape[2])),
            "row_lower": tied,
            "row_upper": tied,
        }
        return batch._replace(**{name: _beside(batch.n, getattr(batch, name), more[name]) for name in more})

    def holding(self, batch: Batch, charge: Array) -> Batch:
        """The batch in which the stores take (n, n_store) from the grid, whatever they hold."""
        lower, upper = batch.lower.copy(), batch.upper.copy()
        for kind, value in ((CHARGE, np.minimum(-charge, 0)), (DISCHARGE, np.maximum(-charge, 0)), (ENERGY, 0.0)):
            lower[:, self.entries[kind]] = upper[:, self.entries[kind]] = value
        return batch._replace(lower=lower, upper=upper)

    def charging(self, batch: Batch) -> Array:
        """(n, n_store) the most that each can take."""
        unit = self.of_stores("generator")
        of_units = np.where(unit < 0, np.inf, -(batch.lower @ self.output.T)[:, unit])
        return np.clip(of_units, 0, -batch.lower[:, self.entries[CHARGE]])

    def near(self, batch: Batch, injection: Array, room: Array) -> Batch:
        """The batch in which each unit stays within `room` (n, n_gen) of its output in `injection`."""
        entries = self.output.tocoo()
        each = np.full(batch.lower.shape, np.inf)
        each[:, entries.col] = (room / np.maximum(np.diff(self.output.indptr), 1))[:, entries.row]
        lower, upper = (np.clip(injection + side * each, batch.lower, batch.upper) for side in (-1, 1))
        return batch._replace(lower=lower, upper=upper)

    @cached_property
    def alone(self) -> Case:
        """The case with this network, for periods that are not linked."""
        if not len(self.stores):
            return self.case
        batch = self.batch(make_batch(self.case), np.zeros((2, len(self.stores))), 1.0)
        cold = self.case.built(cold_start)
        unknown, no_duals = np.full(batch.lower.shape, np.nan), np.zeros(batch.row_lower.shape)
        cold = cold._replace(injection=unknown, row_dual=no_duals)
        return posed(self.case, self.network, batch, cold, self.case.built(row_packs))

    def plain(self, point: Point) -> Point:
        """Without the stores."""
        plain = network_of(self.case)
        injection, row_dual = point.injection[:, : len(plain.injections)], point.row_dual[:, : len(plain.rows)]
        return point._replace(injection=injection, row_dual=row_dual)


def posed(case: Case, network: Network, batch: Batch, cold: Point, packs: Array) -> Case:
    """The case with another network. The exact solvers read nothing else of it, but for its size."""
    return case.with_rows(
        network.rows, {build_network: network, nominal_batch: batch, cold_start: cold, row_packs: packs}
    )


def build_period(case: Case, rows: tuple[int, ...]) -> Period:
    """With the stores in these rows of the storage table."""
    plain, stores = network_of(case), np.array(rows, int)
    unit, bus = case.storage.generator[stores], plain.node[case.storage.bus[stores]]
    entries = len(plain.injections) + np.arange(4 * len(stores)).reshape(4, -1)
    feeds = np.r_[np.tile(unit < 0, 3), np.zeros(len(stores), bool)]
    injections = _extended(plain.injections, np.r_[bus, bus, case.n_bus + bus, bus], feeds)
    output, tied = injections.dispatch[: case.n_gen], np.flatnonzero(unit >= 0)
    each = sparse.eye_array(len(injections), format="csr")
    net = output[unit[tied]] - each[entries[CHARGE, tied]] - each[entries[DISCHARGE, tied]]
    zero = np.zeros(len(tied))
    ties = make_rows(case, len(injections), zero, zero, "storage", stores[tied], of_injections=net)
    own = replace(plain.rows, of_injections=_widened(plain.rows.of_injections, len(injections)))
    return Period(case, stores, replace(plain, injections=injections, rows=joined([own, ties])), entries, output)


def _extended(injections: Injections, row: Array, feeds: Array) -> Injections:
    """More entries without a cost. One that `feeds` nothing takes back from its balance what it gives."""
    n, width = len(row), len(injections) + len(row)
    supply = sparse.eye_array(injections.supply.shape[0], format="csc")[:, row] * feeds
    more = {
        "quantity": np.zeros(n, int),
        "segment_start": np.zeros(n),
        "segment_end": np.zeros(n),
        "cost": np.zeros((n, injections.cost.shape[1])),
        "row": row,
        "second_row": row,
        "second_share": feeds - 1.0,
    }
    longer: dict[str, Any] = {name: np.concatenate([getattr(injections, name), more[name]]) for name in more}
    return replace(
        injections,
        supply=sparse.csr_array(sparse.hstack([injections.supply, supply])),
        dispatch=_widened(injections.dispatch, width),
        **longer,
    )


def _widened(matrix: sparse.csr_array, width: int) -> sparse.csr_array:
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], width))


def _beside(n: int, *parts: Array) -> Array:
    return np.concatenate([np.broadcast_to(part, (n, *part.shape[1:])) for part in parts], axis=1)
