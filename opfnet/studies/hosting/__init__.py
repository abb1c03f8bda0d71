"""Hosting capacity: how much new generation a grid takes, at each bus alone or in total. See docs/planning.md."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal, overload

from opfnet.grid.batch import case_of
from opfnet.grid.case import Case
from opfnet.studies.hosting.sites import checked_sites
from opfnet.support.errors import InputError, require_count

if TYPE_CHECKING:
    from opfnet.studies.hosting.each_report import BusCapacities
    from opfnet.studies.hosting.total import HostingCapacity


@overload
def hosting_capacity(
    case: Case, cap: Any = None, scenario: Any = None, *, each: Literal[True], **options: Any
) -> BusCapacities: ...
@overload
def hosting_capacity(
    case: Case, cap: Any, scenario: Any = None, *, each: Literal[False] = False, **options: Any
) -> HostingCapacity: ...
def hosting_capacity(  # type: ignore[misc]
    case: Case,
    cap: Any = None,
    scenario: Any = None,
    *,
    each: bool = False,
    buses: Any = None,
    power_factor: float = 1.0,
    export: float | None = None,
    vm_min: float | None = None,
    vm_max: float | None = None,
    rounds: int | None = None,
    redispatch: bool = False,
    dispatch: Any = None,
    slack: str | None = None,
    q_limits: bool | None = None,
    workers: int | None = None,
    progress: bool | None = None,
) -> HostingCapacity | BusCapacities:
    """The most new generation, such as PV, that the AC equations and the grid's limits allow.

    each: find what each bus can take alone. Without it, the total at the best placement.
    cap: MW at each bus; or MW by bus id or name, as a mapping, or a file or DataFrame with the columns bus and cap.
        The total needs it.
    scenario: one, in place of the case's loads. With `each`, a profile too: Scenarios, a DataFrame or the path of a
        table. The worst of its periods counts.
    buses: without a table of caps, the ids or names that may take a unit; by default all but the reference.
    power_factor: positive for a unit that supplies reactive power, negative for one that absorbs it.
    export: MW that may flow back through each reference bus. By default none for the total, and any amount for `each`.
    vm_min, vm_max: p.u., in place of the case's limits at each bus whose voltage is not fixed.
        Where neither sets one they are 0.9 and 1.1, and a branch without a limit keeps to its nameplate.
    rounds: for the total, how often QCAC may convexify from each of its two base points; by default 30.
    redispatch: for `each`, the other units move within their limits to make room, as on a transmission grid.
    dispatch, slack, q_limits: else they respond as in `power_flow`, except that reactive limits hold by default.
    workers: threads, for `each`.
    """
    options = {"dispatch": dispatch, "slack": slack, "q_limits": q_limits, "workers": workers}
    options = {name: value for name, value in options.items() if value is not None}
    if each:
        from opfnet.studies.hosting.each import checked_profile, each_alone, each_with_redispatch

        if rounds is not None:
            raise InputError("rounds: expected it only for the total, as each=True does not use QCAC")
        for name in options.keys() - {"workers"} if redispatch else ():
            raise InputError(f"{name}: expected none with redispatch=True, which sets all units itself")
        sites = checked_sites(case, cap, buses, export, power_factor, vm_min, vm_max)
        profile = checked_profile(sites.case, case, scenario)
        return (each_with_redispatch if redispatch else each_alone)(sites, profile, progress, **options)
    from opfnet.studies.hosting.total import best_total

    for name in [*options, *["redispatch"] * bool(redispatch)]:
        raise InputError(f"{name}: expected it with each=True (--each), as the total sets all units itself")
    if cap is None:
        raise InputError("cap: expected the MW that a bus may take (--cap), or each=True (--each) for each bus alone")
    rounds = 30 if rounds is None else require_count("rounds", rounds, 1, 1000)
    export = 0.0 if export is None else export
    sites = checked_sites(case_of(case, scenario), cap, buses, export, power_factor, vm_min, vm_max)
    return best_total(sites, rounds, progress)
