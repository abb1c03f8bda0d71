"""A layer that solves the power flow."""

from __future__ import annotations

from collections import namedtuple
from collections.abc import Sequence
from typing import Any

import numpy as np

from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.scenarios import QUANTITIES, Scenarios
from opfnet.methods.flow.analysis import wiring_of
from opfnet.methods.flow.gradients import Linearised, Weights
from opfnet.methods.flow.layout import CONVERGED
from opfnet.methods.flow.roles import assign_roles, switched_on
from opfnet.methods.flow.solver import chunk_size, make_task, sharpen, solve_flows, stored_start
from opfnet.methods.gradients.derivatives import FLOWS
from opfnet.nn.solving import MARKS, Arrays, Solved, Solver
from opfnet.run.dispatching import PLAUSIBLE, checked_dispatch, with_any_costs
from opfnet.run.power_flow import checked_rule
from opfnet.support.errors import InputError

State = namedtuple("State", ("pg", "qg", "vm", "va", *FLOWS, *MARKS))  # type: ignore[misc]


class PowerFlow(Solver):
    """The state that follows from demand and set points, with gradients in both.

    slack, q_limits: as for `power_flow`.
    """

    output, own = State, {"pg": "generators", "qg": "generators", "vm": "buses"}
    constant = tuple(name for name in QUANTITIES if name not in ("pd", "qd"))

    def __init__(
        self, case: Case, *, slack: str = "reference", q_limits: bool = False, workers: int | None = None
    ) -> None:
        super().__init__(with_any_costs(case), workers)
        self.rule = checked_rule(slack, q_limits, None)

    def forward(
        self, pd: Any = None, qd: Any = None, pg: Any = None, qg: Any = None, vm: Any = None, **quantities: Any
    ) -> State:
        """Each is (width,) or (n, width), and by default the case's. `vm` is by bus, and counts where units hold it."""
        return self.run(pd, qd=qd, pg=pg, qg=qg, vm=vm, **quantities)

    def chunk_size(self) -> int:
        return chunk_size(self.case)

    def solve(self, scenarios: Scenarios, own: Arrays, n: int) -> Solved:
        case, batch, network = self.case, make_batch(self.case, scenarios), network_of(self.case)
        roles = assign_roles(case, batch, switched_on(case, scenarios), self.rule)
        # A network predicts something for an idle unit too, as for the slack and for a qg that holds a voltage.
        powers = {name: np.where(case.generators.in_service, own[name], 0) for name in ("pg", "qg") if name in own}
        set_points = checked_dispatch(case, None, scenarios, **powers).set_points
        if "vm" in own:
            holds = (roles.group >= 0) & ~wiring_of(case).is_active
            vm = np.where(holds, np.take_along_axis(own["vm"], np.maximum(roles.group, 0), axis=1), 1.0)
            for row, j in np.argwhere(~((vm >= PLAUSIBLE[0]) & (vm <= PLAUSIBLE[1])))[:1]:
                bus = case.buses.called([np.broadcast_to(roles.group, vm.shape)[row, j]])[0]
                raise InputError(f"vm of bus {bus}: expected a voltage in p.u., got {vm[row, j]:g}")
            set_points = set_points._replace(vm=vm)
        task = make_task(case, roles, set_points)
        found = solve_flows(case, batch, task, case.built(stored_start))
        sharpen(case, batch, task, found)

        base, node, n_gen = case.base_mva, network.node, case.n_gen
        is_live = (batch.reference[:, node] >= 0) & case.buses.in_service
        dispatch = network.injections.dispatch[: 2 * n_gen, : found.quantities.shape[1]] * base
        fields = dict(zip(FLOWS, np.hsplit(found.flow * base, 4), strict=True))
        fields["pg"], fields["qg"] = np.hsplit(found.quantities @ dispatch.T, 2)
        fields["vm"], fields["va"] = np.where(is_live, [found.vm[:, node], np.degrees(found.va[:, node])], np.nan)

        is_fused, per_mw = (case.buses.fused_to >= 0).any(), is_live / base

        def gradients(given: Arrays, to: Sequence[str]) -> Arrays:
            weight = {name: given[name] if name in given else np.zeros(values.shape) for name, values in fields.items()}
            voltages = np.degrees(weight["va"]), weight["vm"]
            va, vm = (sum_columns(values, node, case.n_bus) if is_fused else values for values in voltages)
            weights = Weights(
                va,
                vm,
                np.hstack([weight["pg"], weight["qg"]]) @ dispatch,
                np.hstack([weight[name] for name in FLOWS]) * base if given.keys() & FLOWS else None,
            )
            load, value, vm = Linearised(case, batch, task, set_points.value, found).gradients(weights)
            pd, qd = ((part[:, node] if is_fused else part) * per_mw for part in np.hsplit(load, 2))
            qg = value[:, n_gen : 2 * n_gen] * (np.isnan(case.generators.q_per_p) / base)
            return {"pd": pd, "qd": qd, "pg": value[:, :n_gen] / base, "qg": qg, "vm": vm}

        solved = found.outcome == CONVERGED
        return Solved(fields, solved, solved, gradients)
