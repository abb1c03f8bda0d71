"""Layers that solve an optimal power flow, exactly or by QCAC."""

from __future__ import annotations

from collections import namedtuple
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.controls import with_controls
from opfnet.grid.network import network_of, require_hard_limits
from opfnet.grid.sampling import require_case
from opfnet.grid.scaling import fitting_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.ac.attempts import chunk_size
from opfnet.methods.ac.solver import solve_exactly
from opfnet.methods.convex.on_kernel import can_solve
from opfnet.methods.gradients.derivatives import AT_BUSES, FIELDS, Derivatives, derivatives_at
from opfnet.methods.gradients.qcac import QcacDerivatives, QcacMaps
from opfnet.methods.steps import has_steps
from opfnet.nn.solving import MARKS, Arrays, Solved, Solver
from opfnet.results.solution import Solution
from opfnet.run.dispatching import PLAUSIBLE, require_no_controls
from opfnet.run.starting import nominal_optimum
from opfnet.support.errors import InputError, require_number

# Tensors of the fields of a Solution, but 0 where that has NaN: in a row that is not solved, and at a dead bus.
Optimal = namedtuple("Optimal", (*FIELDS, *MARKS))  # type: ignore[misc]
Approximate = namedtuple("Approximate", ("cost", "pg", "qg", *AT_BUSES, "dc_line_p", *MARKS))  # type: ignore[misc]


class OptimalPowerFlow(Solver):
    """The AC optimum, with gradients in demand, costs and limits. The options are as for `solve`."""

    output = Optimal

    def __init__(
        self, case: Case, *, controls: Any = None, continuous: bool = False, workers: int | None = None
    ) -> None:
        super().__init__(with_controls(require_case(case), controls), workers)
        if has_steps(self.case) and not continuous:
            raise InputError("controls: whole steps have no gradient; continuous=True lets them stand between steps")
        make_batch(self.case)  # which refuses a case without costs

    def forward(self, pd: Any = None, qd: Any = None, **quantities: Any) -> Optimal:
        """Any quantities of Scenarios, each (width,) or (n, width). Without `qd`, buses keep their power factor."""
        return self.run(pd, qd=qd, **quantities)

    def chunk_size(self) -> int:
        return chunk_size(self.case)

    def solve(self, scenarios: Scenarios, own: Arrays, n: int) -> Solved:
        answers = Answers.blank(network_of(self.case), len(scenarios))
        solve_exactly(self.case, make_batch(self.case, scenarios), answers, None, lanes_for(n))
        return _solved(derivatives_at(self.case, scenarios, answers), answers.status == Status.OPTIMAL, Optimal)


class Qcac(Solver):
    """One round of QCAC, with gradients in its base voltages too.

    Its penalties are those at the case's own optimum, times `penalty`, whatever the inputs.
    """

    output, own = Approximate, {"vm": "buses", "va": "buses"}

    def __init__(self, case: Case, *, penalty: float = 1.0, workers: int | None = None) -> None:
        super().__init__(case, workers)
        require_hard_limits(case, "QCAC")
        require_no_controls(case, "QCAC")
        self.penalty = require_number("penalty", penalty, 1e-6, 1e6)
        self._batch(None)

    def forward(self, pd: Any = None, qd: Any = None, vm: Any = None, va: Any = None, **quantities: Any) -> Approximate:
        """As for `OptimalPowerFlow`. `vm` and `va` are the base, in p.u. and degrees; by default the case's optimum."""
        return self.run(pd, qd=qd, vm=vm, va=va, **quantities)

    def chunk_size(self) -> int:
        return chunk_size(self.case)

    def solve(self, scenarios: Scenarios, own: Arrays, n: int) -> Solved:
        case, batch = fitting_case(self.case), self._batch(scenarios)
        typical, shape = case.built(nominal_optimum), (batch.n, case.n_bus)
        vm, va = own.get("vm", typical.vm), np.radians(own["va"]) if "va" in own else typical.va
        is_bad = ~((vm >= 0) & (vm < 10 * PLAUSIBLE[1]) & np.isfinite(va)) & (batch.reference >= 0)
        for bus in np.flatnonzero(is_bad.any(axis=0))[:1]:
            raise InputError(f"vm, va: expected p.u. and finite degrees at bus {case.buses.called([bus])[0]}")
        base = Point.unknown(network_of(case), batch.n, vm=np.broadcast_to(vm, shape), va=np.broadcast_to(va, shape))
        maps = QcacMaps(case, batch, base, typical, self.penalty)
        return _solved(QcacDerivatives(maps, scenarios), maps.optimum.is_exact, Approximate)

    def _batch(self, scenarios: Scenarios | None) -> Any:
        case = fitting_case(self.case)
        batch = make_batch(case, scenarios)
        if not can_solve(case, batch, "qcac").all():
            raise InputError(
                f"nn.Qcac: expected convex costs up to squares, and no limits on sums of flows in {case.name}; "
                "nn.OptimalPowerFlow takes those"
            )
        return batch


def _solved(derivatives: Derivatives, solved: Array, output: Any) -> Solved:
    answers = derivatives.maps.answers
    answers.status[solved] = Status.OPTIMAL
    solution = Solution(derivatives.case, derivatives.scenarios, "", answers)
    fields = {name: getattr(solution, name) for name in output._fields[:-2]}
    return Solved(fields, solved, derivatives.maps.optimum.is_exact, derivatives.gradients)
