"""The AC problem in polar form, as the kernel takes it.

A bus's u is its angle and its v its magnitude. A branch whose tap or shift is set has a node of its own, whose v is the
nominal tap over the tap, and whose u is the shift beyond the nominal one. After those come a node for each switched
bank, and one for each soft limit, whose v is above 1 by as much as the limit gives way.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

from opfnet.grid.answers import Point
from opfnet.grid.tables import Array
from opfnet.kernel.graph import LINK, Graph, node_record, record
from opfnet.kernel.lanes import cos_sin
from opfnet.kernel.limits import Aim, Move, Reach
from opfnet.kernel.memory import BLOCK, CONTROL, FOUR_LIMITS, LIMIT, NODE, UNIT, Record
from opfnet.kernel.problem import Drawn
from opfnet.methods import dispatch
from opfnet.methods.ac import scenario
from opfnet.methods.ac.branches import assemble_branches, follow_branches, push_branches
from opfnet.methods.ac.ends import assemble_ends, follow_ends, push_ends
from opfnet.methods.ac.magnitudes import assemble_banks, assemble_magnitudes, assemble_soft, follow_soft, push_soft
from opfnet.methods.angles import ANGLE_LIMITS, assemble_angles, follow_angles, push_angles

COMPILED = "problem", "scenario", "branches", "ends", "magnitudes"  #: the modules that are part of the kernel

BUS = node_record("", "shunt_p shunt_q current_p current_q")
#: The `near` end is the one eliminated later: the row of the branch's block. Parallel branches share that block.
BRANCH = record("source block is_first", "limits_current", near=dispatch.END, far=dispatch.END)
#: An end whose flow goes to the node `priced`: its bus, or a row. Its links are named by the two nodes that they join.
LONE_END = record(
    "branch other control stretch priced is_controlled is_soft is_from",
    "limits_current feeds_q",
    end=dispatch.END,
    **dict.fromkeys(("own_other", "own_control", "other_control", "priced_own", "priced_other"), LINK),
    **dict.fromkeys(("priced_control", "own_stretch", "other_stretch", "control_stretch"), LINK),
)
#: A term in the magnitude of `bus`, which is the bus `source`, and in another `node`.
MAGNITUDE = record("source bus node", "weight origin", link=LINK)
#: The node of a soft limit, of a `branch` or else of a bus, and its penalty.
CHARGE = record("node source is_branch", "penalty")

#: In the workspace: an end's rating, and its gradient in the angle difference, its own magnitude and the other end's.
RATING = (*dispatch.RATED, "by_angle", "by_own", "by_other")


class AcWork(NamedTuple):
    nodes: Any
    units: Any
    blocks: Any
    control: Any
    elastic: Any
    switches: Any
    branches: Any
    ends: Any
    angles: Any
    charges: Any
    soft: Any


class Found(NamedTuple):
    """The last iterate of each scenario."""

    point: Point
    shed: Array
    imbalance: Array


class AcData(NamedTuple):
    graph: Graph
    branches: Array  #: those with a fixed tap and shift
    ends: Array  #: the ends of the others, and the flows that rows limit
    magnitudes: Array  #: those that rows limit
    banks: Array
    charges: Array
    soft: Array  #: the upper and the lower end of each soft range
    angles: Any
    va_reference: Array  #: (n_bus,)
    nominal: Array  #: (n_setting,) the nominal setting
    steps: Array  #: (n_bank,) the most that can be on


class AcProblem(AcData):
    title = "exact solver"
    sources = (*(Path(__file__).with_stem(name) for name in COMPILED), *dispatch.SOURCES)
    layouts = AcWork(
        nodes=(*NODE, "real", "imag", "pd", "qd", "live"),
        units=UNIT,
        blocks=BLOCK,
        control=CONTROL,
        elastic=FOUR_LIMITS,
        # What each iteration reads of a branch is apart from its ratings, most of which stay dormant.
        switches=("on", "awake", "per_near", "per_far"),
        branches=(("near", RATING), ("far", RATING)),
        ends=("on", "by_tap", "by_stretch", ("rating", RATING)),
        angles=ANGLE_LIMITS,
        charges=("price",),
        soft=("at", ("limit", LIMIT)),
    )

    def sizes(self) -> tuple[int, ...]:
        terms = self.branches, self.branches, self.ends, self.angles, self.charges, self.soft
        return *self.graph.sizes(), *map(len, terms)

    load = scenario.load
    store = scenario.store

    def at_node(self, data: Record, node: Record) -> Drawn:
        """Demand, shunts and constant currents."""
        cos, sin = cos_sin(node.x.u)
        node.real, node.imag = node.x.v * cos, node.x.v * sin
        vm = node.x.v * node.live
        shunt_p, shunt_q = data.shunt_p * (vm * vm), data.shunt_q * (vm * vm)
        p, q = shunt_p + data.current_p * vm, shunt_q + data.current_q * vm
        curvature = 2 * (node.x.p * shunt_p + node.x.q * shunt_q)
        slope = node.x.p * p + node.x.q * q + 0.5 * curvature
        return Drawn(node.pd + p, node.qd + q, p + shunt_p, q + shunt_q, slope, curvature)

    def assemble_terms(self, work: AcWork, move: Move) -> None:
        assemble_branches(self, work, move)
        assemble_ends(self, work, move)
        assemble_magnitudes(self, work)
        assemble_banks(self, work)
        assemble_soft(self, work, move)
        assemble_angles(self, work, move)

    def push_terms(self, work: AcWork, aim: Aim) -> None:
        push_branches(self, work, aim)
        push_ends(self, work, aim)
        push_soft(self, work, aim)
        push_angles(self, work, aim)

    def follow_terms(self, work: AcWork, aim: Aim, reach: Reach) -> Reach:
        reach = follow_ends(self, work, aim, follow_branches(self, work, aim, reach))
        return follow_angles(self, work, aim, follow_soft(self, work, aim, reach))
