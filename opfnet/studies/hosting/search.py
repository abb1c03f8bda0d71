"""The size at which a new unit at each bus first breaks a limit, by power flows. docs/planning.md gives the method."""

from __future__ import annotations

from itertools import count
from typing import NamedTuple

import numpy as np

from opfnet.grid.batch import make_batch
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.flow.layout import CONVERGED, SHORT, Outputs
from opfnet.methods.flow.roles import UNLIMITED, Rule, assign_roles, switched_on
from opfnet.methods.flow.solver import Start, chunk_size, make_task, solve_flows, stored_start
from opfnet.run.dispatching import Dispatch
from opfnet.studies.hosting.gauges import ROUNDING, Gauges, Limit, to_limit

PRECISION = 5e-6  #: of a size
FIRST = 1e-4  #: of the load; the size that gives the first slopes
SECANTS = 10  #: steps, after which every other one is a bisection
#: What ends a search but for the gauges, which count from 0.
CAP, COLLAPSE, NO_ROOM, CUT_OFF, NO_FLOW, INFEASIBLE, FAILED = range(-7, 0)
OTHERS = list(map(Limit, ("cap", "voltage collapse", "pg_min", "cut off", "no power flow", "infeasible", "failed")))


class Found(NamedTuple):
    """For each bus, the least that it takes in any period so far. The arrays are updated in place."""

    size: Array  #: p.u.
    period: Array  #: -1 while the cap binds
    limit: Array  #: of Limit

    @classmethod
    def capped(cls, caps: Array) -> Found:
        limit = np.empty(len(caps), object)
        limit.fill(OTHERS[CAP])
        return cls(np.array(caps), np.full(len(caps), -1), limit)

    def take(self, rows: slice) -> Found:
        """A view."""
        return Found(*(values[rows] for values in self))


class Periods:
    """Some periods, from the `first` of all on, and their power flows without a new unit."""

    def __init__(
        self, given: Dispatch, scenarios: Scenarios | None, first: int, rule: Rule, supply: Array, export: float
    ) -> None:
        case = self.case = given.case
        self.first, self.batch = first, make_batch(case, scenarios)
        roles = assign_roles(case, self.batch, switched_on(case, scenarios), rule)
        self.task, self.gauges = make_task(case, roles, given.set_points), Gauges(case, self.batch, supply, export)
        self.state = solve_flows(case, self.batch, self.task, given.start or case.built(stored_start))
        self.reading, self.flows = self.gauges.read(self.state), self.state.outcome == CONVERGED
        loading = np.abs(self.reading.value) / np.maximum(self.reading.level, 1e-9)
        #: A limit that is broken already may get no worse.
        self.bound = np.maximum(self.gauges.bound, loading + ROUNDING)
        self.broken = np.where(self.flows[:, None], loading - self.gauges.bound, 0.0)
        may_let_go = roles.is_limited & ((roles.lower > -UNLIMITED) | (roles.upper < UNLIMITED))
        is_switched = any((marks != marks[0]).any() for marks in (self.batch.branch_on, roles.on))
        #: All periods have the same equations, and nothing in them switches or saturates.
        self.is_smooth = rule.slack == "reference" and not may_let_go.any() and not is_switched

    def with_unit(self, node: Array, period: Array, power: Array, start: Start | None = None) -> Outputs:
        """A flow for each of several nodes, with the complex `power` fed in there."""
        batch, each = self.batch.take(period), np.arange(len(node))
        batch.load[each, node] -= power.real
        batch.load[each, self.case.n_bus + node] -= power.imag
        arrays = tuple(values if len(values) == 1 else values[period] for values in self.task.arrays)
        start = start or Start(*_start(self.state, period))
        return solve_flows(self.case, batch, self.task._replace(arrays=arrays), start)

    def lower(self, found: Found, nodes: Array, power: complex, bus: Array, period: Array) -> None:
        """Bring `found` down to what each `bus`, a position in `nodes`, takes in the `period` beside it."""
        at_once, limits = chunk_size(self.case), [*self.gauges.limits, *OTHERS]
        for first in range(0, len(bus), at_once):
            some, when = bus[first : first + at_once], period[first : first + at_once]
            size, cause = self._climb(nodes[some], when, power, found.size[some])
            for k in np.flatnonzero(size < found.size[some]):
                if size[k] < found.size[row := some[k]]:
                    found.size[row], found.period[row] = size[k], self.first + when[k]
                    found.limit[row] = limits[cause[k]]

    def _climb(self, node: Array, period: Array, power: complex, cap: Array) -> tuple[Array, Array]:
        """The largest sizes up to `cap` below which no limit breaks, and what breaks then.

        A voltage may rise past its limit and fall back as the unit grows. Secants from below do not jump such a hump.
        """
        n, load = len(node), self.gauges.load
        is_live = np.broadcast_to(self.batch.reference, (self.batch.n, self.case.n_bus))[period, node] >= 0
        low, high = np.zeros(n), np.full(n, np.inf)
        cause = np.where(is_live, np.where(self.flows[period], CAP, NO_FLOW), CUT_OFF)
        rows = np.flatnonzero((cause == CAP) & (cap > 0))
        last, before, start = low[rows], self.reading.take(period[rows]), _start(self.state, period[rows])
        size = np.minimum(FIRST * load, cap[rows])
        for step in count():
            if not len(rows):
                break
            state, bound = (
                self.with_unit(node[rows], period[rows], size * power, Start(*start)),
                self.bound[period[rows]],
            )
            now, flows = self.gauges.read(state), state.outcome == CONVERGED
            excess = now.excess(bound)
            holds = flows & (excess.max(axis=1) <= 0)
            broken = np.where(flows, excess.argmax(axis=1), np.where(state.outcome == SHORT, NO_ROOM, COLLAPSE))
            low[rows[holds]], high[rows[~holds]], cause[rows[~holds]] = size[holds], size[~holds], broken[~holds]
            for ours, theirs in zip(start, _start(state, holds), strict=True):
                ours[holds] = theirs

            aim = np.where(flows, size + to_limit(now, before, size - last, bound), np.nan)
            below, above = low[rows], high[rows]
            close = PRECISION * np.maximum(below, FIRST * load)
            is_trusted = (aim > below - close) & (aim < above + close) & (step < SECANTS or step % 2 == 0)
            aim = np.where(is_trusted, np.clip(aim, below + 0.9 * close, above - 0.9 * close), (below + above) / 2)
            aim = np.minimum(aim, np.minimum(cap[rows], np.maximum(3 * below, load)))
            now.value[~flows], now.level[~flows], size[~flows] = *before.take(~flows), last[~flows]
            goes_on = (above - below > close) & (below < cap[rows])
            rows, last, size, before = rows[goes_on], size[goes_on], aim[goes_on], now.take(goes_on)
            start = [values[goes_on] for values in start]
        # Of a limit that has no room to begin with, a size this small only uses up the rounding.
        is_spent = (cause >= 0) & (self.broken[period, np.maximum(cause, 0)] > -ROUNDING) & (low < FIRST * load)
        return np.where(is_spent, 0.0, low), cause


def _start(state: Outputs, rows: Array) -> list[Array]:
    return [state.va[rows], state.vm[rows], state.regime[rows]]
