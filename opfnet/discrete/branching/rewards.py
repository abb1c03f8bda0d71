"""What an episode has cost so far. A step's reward is the rise of such a total."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any

from opfnet.discrete.branching.native import INFINITY, scip

Total = Callable[[Any], float]  #: of a pyscipopt.Model

COUNTERS: dict[str, Total] = {
    "time": methodcaller("getSolvingTime"),
    "nodes": methodcaller("getNTotalNodes"),
    "lp_iterations": lambda model: model.getNLPIterations() if model.getNLPs() else 0,
    "primal_dual_integral": methodcaller("getPrimalDualIntegral"),
}
#: The bound that each of the other integrals follows.
BOUNDS: dict[str, Total] = {
    "primal_integral": methodcaller("getPrimalbound"),
    "dual_integral": methodcaller("getDualbound"),
}


def percent_gap(a: float, b: float) -> float:
    """SCIP's measure in its integrals, after Berthold (2013). It is at most 100."""
    if max(abs(a), abs(b)) >= INFINITY or a * b < 0:
        return 100.0
    return 0.0 if abs(a - b) <= 1e-9 else 100 * abs(a - b) / max(abs(a), abs(b))


class BoundIntegral(scip.Eventhdlr):  # type: ignore[name-defined]
    """The gap between a bound and a reference value, integrated over the solving time, in percent-seconds."""

    def __init__(self, bound: Total, reference: float | None) -> None:
        self._bound, self._reference = bound, reference
        self._changes = [(0.0, INFINITY)]  # seconds and bound, not yet integrated
        self._total = 0.0

    def eventinit(self) -> None:
        self.model.catchEvent(scip.SCIP_EVENTTYPE.BESTSOLFOUND | scip.SCIP_EVENTTYPE.DUALBOUNDIMPROVED, self)

    def eventexec(self, event: Any) -> None:
        if self.model is None:  # SCIP moves its bounds while it is freed
            return
        found = event.getType() == scip.SCIP_EVENTTYPE.BESTSOLFOUND and self._bound is BOUNDS["primal_integral"]
        # SCIP announces a solution before it moves the primal bound.
        bound = self.model.getSolObjVal(self.model.getBestSol()) if found else self._bound(self.model)
        self._changes.append((self.model.getSolvingTime(), bound))

    def total(self, model: Any, done: bool) -> float:
        """Without a reference, it is the episode's best value, so that all falls due at the end."""
        if self._reference is None and not done:
            return 0.0
        reference = model.getPrimalbound() if self._reference is None else self._reference
        now = model.getSolvingTime(), self._changes[-1][1]
        for (start, bound), (end, _) in zip(self._changes, [*self._changes[1:], now], strict=True):
            self._total += (end - start) * percent_gap(bound, reference)
        self._changes = [now]
        return self._total
