"""How the periods of a time series are dispatched: each on its own, or linked in rolling windows."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.registry import names_of, require_method
from opfnet.methods.steps import has_steps
from opfnet.run.solving import prepare
from opfnet.studies.horizon import Horizon, choose_horizon
from opfnet.studies.linking import Linking, find_links, solvable, with_idle
from opfnet.studies.rolling import Rolling
from opfnet.studies.tally import Digest, Tally, digest, digest_linked
from opfnet.support.errors import InputError

APART = "linked=False (--apart) dispatches each period on its own"


@dataclass(frozen=True, eq=False)
class Plan:
    case: Case
    scenarios: Scenarios
    hours: Array
    renewables: Array  #: rows of the generator table
    linking: Linking
    horizon: Horizon
    options: dict[str, Any]  #: of `solve`
    is_linked: bool  #: it stays so without its storage, so that both find their local optima in the same way

    def run(self, keep: bool) -> Tally:
        """With `keep`, the tally holds the whole answers."""
        tally = Tally(self.case, self.hours, keep)
        with closing(self._digests(keep)) as parts:
            for part in parts:
                tally.add(part)
        return tally

    def without_storage(self) -> Plan:
        scenarios = with_idle(self.case, self.scenarios, self.linking.stores)
        linking = self.linking.without_storage()
        horizon = self.horizon if linking.kinds else Horizon(self.horizon.window, 0, True)
        return replace(self, scenarios=scenarios, linking=linking, horizon=horizon)

    @property
    def description(self) -> str:
        """A sentence or two on the links, if there are any."""
        if not self.linking.kinds:
            return ""
        (window, ahead, _), hour = self.horizon, self.hours.mean()
        how = f"in windows of {window * hour:,.3g} h that each look {ahead * hour:,.3g} h ahead"
        how = how if window + ahead < len(self.hours) else "as one problem"
        ending = " Storage ends at least as full as it starts." * ("storage" in self.linking.kinds)
        links = " and ".join(self.linking.kinds)
        return f"They are linked by {links}, and dispatched {how}, to a verified local AC optimum.{ending}"

    def _digests(self, keep: bool) -> Generator[Digest, None, None]:
        pipeline = prepare(self.case, self.scenarios, **self.options)
        if not self.is_linked:
            return pipeline.stream(partial(digest, self.renewables, keep))
        in_steps = has_steps(self.case) and not self.options.get("continuous")
        rolling = Rolling(self.case, self.scenarios, pipeline.method, self.linking, self.horizon, in_steps)
        return rolling.stream(partial(digest_linked, self.renewables, keep, self.linking.stores), pipeline.workers)


def plan_dispatch(
    case: Case, scenarios: Scenarios, hours: Array, renewables: Array,
    linked: bool, window: Any, look_ahead: Any, options: dict[str, Any],
) -> Plan:  # fmt: skip
    linking = find_links(case, scenarios, hours, linked)
    if not linked:
        if window is not None or look_ahead is not None:
            raise InputError(f"window, look_ahead: expected neither, as {APART}")
        scenarios, linking = with_idle(case, scenarios, linking.stores), linking.apart()
    if linking.kinds:
        _require_exact(case, linking, options)
    horizon = choose_horizon(case, linking, window, look_ahead)
    return Plan(solvable(case), scenarios, hours, renewables, linking, horizon, options, bool(linking.kinds))


def _require_exact(case: Case, linking: Linking, options: dict[str, Any]) -> None:
    method, links = require_method(options.get("method", "ac")), f"the {' and '.join(linking.kinds)} of {case.name}"
    if not method.is_exact:
        exact = " and ".join(map(repr, names_of("is_exact")))
        raise InputError(f"method {method.name!r} cannot keep to {links}; {exact} can, and {APART}")
    for name, usual in {"model": None, "start": None, "tolerance": None, "certify": False, "device": "cpu"}.items():
        if options.get(name) is not None and (usual is None or options[name] != usual):
            raise InputError(f"{name}: it cannot be used on periods that are linked by {links}; {APART}")
