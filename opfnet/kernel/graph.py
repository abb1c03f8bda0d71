"""The part of a problem that the kernel handles itself: nodes, and the units that feed their balances.

A node has two unknowns, u and v, and two balances, whose prices p and q are its other two. v has a range, and moves by
relative steps. A row, which is a linear constraint, is a node with both unknowns held, and one unit for its slack.
A variable that only one term sees is a node whose balances stay empty.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import sparse

from opfnet.kernel.factor import Schedule
from opfnet.kernel.ordering import Ordering

Array = np.ndarray


def record(indices: str, numbers: str = "", **nested: np.dtype) -> np.dtype:
    """The type of a problem's constant data."""
    fields = [(name, np.uint32) for name in indices.split()] + [(name, float) for name in numbers.split()]
    return np.dtype([*fields, *nested.items()], align=True)


def records(dtype: np.dtype, **columns: Array | float) -> Array:
    filled = np.zeros(np.broadcast_shapes(*map(np.shape, columns.values())), dtype)
    for name, values in columns.items():
        filled[name] = values
    return filled


def node_record(indices: str, numbers: str) -> np.dtype:
    """A node's data with a problem's own fields. `source` is its number before the ordering.

    With `v_held`, v is 1 in every scenario and has no limits to look after.
    `softness` is the least by which a balance gives way to its price within a step.
    """
    return record(f"source v_held {indices}", f"softness {numbers}")


#: The block between two nodes, which `is_flipped` if the first of them is its column.
LINK = record("block is_flipped")
#: A unit is a variable with a range and a quadratic cost. It feeds `p` and `q` into the balances of `node`,
#: and has the feeds from `first_feed` to before `last_feed`.
UNIT = record("source node first_feed last_feed", "p q")
#: What a unit feeds into the p balance of another node.
FEED = record("node", "share")
#: The products of two feeds of a unit, which condensing the unit subtracts from the prices' corner of a block.
COUPLING = record("unit block", "pp pq qp")
#: The same where a guest is fed: the block loses the product of a weight for each of its rows and for each column.
PACKED = record("unit block", "row_u row_v row_p row_q column_u column_v column_p column_q")
#: A row whose price takes the place of one of its host's unknowns while the system is solved.
GUEST = record("node host slot")


class Graph(NamedTuple):
    """Nodes are numbered in the order of their elimination."""

    nodes: Array
    units: Array
    feeds: Array
    couplings: Array
    packed: Array
    guests: Array
    schedule: Schedule
    n_limit: int  #: those of the problem's terms included

    def sizes(self) -> tuple[int, ...]:
        """Of the first five arrays of a workspace."""
        return len(self.nodes), len(self.units), len(self.schedule.row), 1, len(self.nodes)


class Units(NamedTuple):
    """The units of a problem, with its own numbers for the nodes."""

    node: Array  #: (n_unit,)
    p: Array
    q: Array
    feeds: sparse.csr_array  #: (n_unit, n_node) into the p balances of other nodes

    def pairs(self) -> tuple[Array, Array, Array]:
        """Each two nodes that a unit feeds: the unit, and two positions in `feeds`, of which -1 is its own node."""
        starts, counts = self.feeds.indptr[:-1], np.diff(self.feeds.indptr)
        parts = [np.zeros((3, 0), int)]
        for count in np.unique(counts[counts > 0]):
            units, (first, second) = np.flatnonzero(counts == count)[:, None], np.tril_indices(count)
            first, second = np.r_[first, :count], np.r_[second, np.full(count, -1)]
            at = (np.where(offsets < 0, -1, starts[units] + offsets) for offsets in (first, second))
            parts.append(np.reshape(np.broadcast_arrays(units, *at), (3, -1)))
        unit, first, second = np.hstack(parts)
        return unit, first, second

    def edges(self) -> Array:
        """(2, n) the nodes that condensing the units joins."""
        unit, first, second = self.pairs()
        return np.stack([self.feeds.indices[first], np.where(second < 0, self.node[unit], self.feeds.indices[second])])


def build_graph(ordering: Ordering, nodes: Array, units: Units, written: Array, n_term_limit: int) -> Graph:
    """`nodes` are in the problem's order, and `written` are the blocks that its terms set before they add to them."""
    position, feeds = ordering.position, units.feeds
    order = np.argsort(position[units.node], kind="stable")
    placed = records(
        UNIT, source=np.arange(len(order)), node=position[units.node], p=units.p, q=units.q,
        first_feed=feeds.indptr[:-1], last_feed=feeds.indptr[1:],
    )  # fmt: skip
    guests = np.flatnonzero(ordering.host != np.arange(len(nodes)))
    nodes["source"] = np.arange(len(nodes))
    return Graph(
        nodes[np.argsort(position)],
        placed[order],
        records(FEED, node=position[feeds.indices], share=feeds.data),
        *_couplings(ordering, units, np.argsort(order)),
        records(GUEST, node=position[guests], host=position[ordering.host[guests]], slot=ordering.slot[guests]),
        ordering.schedule(written),
        int((6 - 2 * nodes["v_held"]).sum()) + 2 * len(order) + n_term_limit,
    )


def _couplings(ordering: Ordering, units: Units, place: Array) -> tuple[Array, Array]:
    """Those among nodes that keep their own blocks, and the others. `place` is that of each unit in the graph."""
    (unit, first, second), nodes = units.pairs(), units.edges()
    hosts, slots, at = ordering.host[nodes], ordering.slot[nodes], np.arange(len(unit))
    weights = np.zeros((2, 4, len(unit)))
    weights[0, slots[0], at] = units.feeds.data[first]
    weights[1, slots[1], at] = np.where(second < 0, units.p[unit], units.feeds.data[second])
    weights[1, 3] += units.q[unit] * (second < 0)
    link = links(ordering, *hosts)
    # Of a diagonal block only the lower triangle counts.
    is_flipped = np.where(hosts[0] == hosts[1], slots[0] < slots[1], link["is_flipped"])
    row, column = np.where(is_flipped, weights[::-1], weights)
    common, is_packed = {"unit": place[unit], "block": link["block"]}, (hosts != nodes).any(axis=0)
    plain = records(COUPLING, **common, pp=row[2] * column[2], pq=row[3] * column[2], qp=row[2] * column[3])
    packed = records(PACKED, **common, **dict(zip((PACKED.names or ())[2:], (*row, *column), strict=True)))
    return plain[~is_packed], packed[is_packed]


def links(ordering: Ordering, first: Array, second: Array) -> Array:
    """For nodes in the problem's numbers."""
    first, second = ordering.position[first], ordering.position[second]
    return records(LINK, block=ordering.block(first, second), is_flipped=first < second)
