"""What the compiled power flow reads and writes. Nodes are the buses and then the remote controllers.

A quantity is a unit's pg or qg, or one of a DC line's three, in the order of `opfnet.grid.injections`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.kernel.factor import Schedule
from opfnet.kernel.graph import record
from opfnet.kernel.memory import CONTROL

Array = np.ndarray

#: On the diagonal, this holds an unknown where it is, and frees its balance: no pattern changes with a bus's role.
HELD = 1e40
RUNNING, CONVERGED, SHORT, DIVERGED = range(4)  #: SHORT solves the equations, but only with units past their limits

#: A controller's `bus` is past the last.
#: `stiffness` is the sum of the admittances at a node. `controller` and `tie` are 0 unless it is held from afar.
NODE = record("bus controller tie", "shunt_p shunt_q current_p current_q per_tolerance stiffness va_reference")
#: `near` is the end that is eliminated later, so that its balance is the row of the lower block.
BRANCH = record(
    "source near far block is_first starts_near",
    "own_near_p own_near_q own_far_p own_far_q mutual_near_p mutual_near_q mutual_far_p mutual_far_q",
)
QUANTITY = record("bus node second is_active second_is_active tie", "second_share")
#: Joins a remote controller to a bus that it feeds or watches. The bus is the block's column if it `is_flipped`.
TIE = record("block is_flipped")


class Grid(NamedTuple):
    """Nodes are numbered in the order of their elimination."""

    schedule: Schedule
    nodes: Array
    branches: Array
    quantities: Array
    ties: Array  #: the first stands for none
    position: Array  #: (n_bus,) the node of each bus
    controllers: Array  #: their nodes
    slot: Array  #: (n_branch,) the place of each among `branches`
    controlled: Array  #: (n_control,) branch
    banks: Array  #: (n_bank,) the node of each controlled bank
    size: float  #: p.u. that a bus typically draws


class Inputs(NamedTuple):
    """Each array has a row for each scenario, or one for all. Powers are in p.u."""

    load: Array  #: (n, 2 n_bus)
    branch_on: Array  #: (n, n_branch)
    turn: Array  #: (n, n_control) complex; the factor by which a setting changes the voltage behind the from end
    switched: Array  #: (n, n_bank) what each injects at 1 p.u., beyond its nominal position
    anchor: Array  #: (n, n_bus) the bus that sets the angles of each bus's island; -1 if it is dead
    is_swing: Array  #: (n, n_bus) it holds its angle, and its own units give whatever that takes
    value: Array  #: (n, n_quantity) the set point, or for one that holds a voltage, where it starts from
    rise: Array  #: (n, n_quantity) how far it can go up
    fall: Array
    group: Array  #: (n, n_quantity) the bus whose angle or voltage it answers for; -1 if it keeps its value
    weight: Array  #: (n, n_quantity) in sharing active power; negative for a DC line that balances its to end
    target: Array  #: (n, n_quantity) the voltage that it holds
    is_limited: Array  #: (n, n_quantity) it lets go of the voltage at a limit
    va: Array  #: (n, n_bus) the start
    vm: Array
    regime: Array  #: (n, n_quantity) at the start: 1 at the upper limit, -1 at the lower, else 0


class Outputs(NamedTuple):
    """A row for each scenario."""

    va: Array  #: (n, n_bus)
    vm: Array
    quantities: Array  #: (n, n_quantity)
    regime: Array  #: (n, n_quantity) 1 if it has stopped at its upper limit, -1 at its lower, else 0
    mismatch: Array  #: (n, 2 n_bus) P and Q that is missing. It comes as zeros, and a flow that converges leaves it so
    outcome: Array  #: (n,)
    iterations: Array  #: (n,)
    flow: Array  #: (n, 4 n_branch) p_from, p_to, q_from, q_to


class Work(NamedTuple):
    points: Any
    balances: Any
    steps: Any
    switches: Any
    blocks: Any
    ties: Any
    given: Any
    areas: Any
    holds: Any
    progress: Any
    control: Any  #: the kernel reads the number of lanes off it


#: Rows are the balances p and q, and columns the angle a and the relative change v of the magnitude.
_SQUARE = "pa", "pv", "qa", "qv"
LAYOUTS = Work(
    # e + jf is the voltage, and `mutual` the part of the power into a node's branches that depends on their other ends.
    points=("va", "vm", "e", "f", "mutual_p", "mutual_q"),
    balances=("own_p", "own_q", "demand_p", "demand_q", "hold_va", "hold_vm", "miss_p", "miss_q", "switched"),
    # A node gets the `share` of what its island's units pick up, and that moves it by `shared_a` and `shared_v`.
    steps=("a", "v", "shared_a", "shared_v", "share"),
    # A branch's voltage at the near end is multiplied by `turn`, relative to that at the far end.
    switches=("turn_e", "turn_f", "near", "far"),
    blocks=(("lower", _SQUARE), ("upper", _SQUARE)),
    ties=("share", "sense"),
    given=("x",),
    # Under its bus's node, the units that answer for an angle, and those that answer for a voltage.
    # The `leader` is the last of them, and acts for all.
    areas=("first", "leader", "pickup", "step", "level", "made", "slope", "weight"),
    holds=("leader", "rise", "fall", "target", "regime", "returns"),
    progress=(
        "scenario", "outcome", "iterations", "patience", "shares", "anchor", "pickup_step", "may_switch",
        "worst", "norm", "last_norm", "widest", "length", "move",
    ),
    control=CONTROL,
)  # fmt: skip
