"""Why a scenario is infeasible, or its power flow does not converge, in a word and in a sentence."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from opfnet.grid.answers import Status
from opfnet.grid.batch import make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.tables import Array
from opfnet.methods.flow import METHOD as POWER_FLOW
from opfnet.results.binding import Binding, binding_limits

if TYPE_CHECKING:
    from opfnet.results.solution import Solution

CAUSES = {
    "rating": "rating",
    "angle_max": "angle",
    "angle_min": "angle",
    "vm_max": "voltage",
    "vm_min": "voltage",
    "pg_max": "capacity",
    "pg_min": "minimum output",
    "qg_max": "reactive power",
    "qg_min": "reactive power",
    "capability": "reactive power",
    "p_max": "interface",
    "p_min": "interface",
    "limit": "emissions",
    "lower": "constraint",
    "upper": "constraint",
    "requirement": "reserve",
    "reserve_up_max": "reserve",
    "reserve_down_max": "reserve",
}
UNITS = {"angle": " degrees", "interface": " MW", "emissions": " t/h", "constraint": "", "reserve": " MW"}
WORDS = {"limit": "the limit", "lower": "the lower limit", "upper": "the upper limit", "requirement": "the requirement"}
FLOORS = ("p_min", "lower", "requirement")
#: Behind these all units are at their limit too, and weigh more, but they are not the cause.
FOREMOST = ("rating", "angle", "interface", "emissions", "constraint", "reserve")
#: The reason where the controls could serve a scenario if they had no steps.
IN_STEPS = {
    Status.INFEASIBLE: "No setting in whole steps serves it, though one between steps would (continuous=True). "
    "At the nearest: {}",
    Status.FAILED: "No setting in whole steps was found, though one between steps serves it (continuous=True).",
}
NAMED = 3  #: ids in a sentence before the others are counted
TRACE = 1e-5  #: of the largest amount at a bus; less is what an interior point leaves everywhere
MINOR = 0.05  #: a kind of limit that matters less than this share of the first is not named


def explain(solution: Solution) -> pd.DataFrame:
    """The columns `cause` and `reason`, a row for each scenario. They are empty for one that was solved."""
    texts = np.full((len(solution), 2), "", object)
    texts[solution.answers.status == Status.FAILED] = "no verdict", "No solver reached an optimum or a verdict."
    if solution.method == POWER_FLOW:
        for row in np.flatnonzero(solution.answers.status == Status.FAILED):
            one = solution if solution.scenarios is None else solution[row]
            texts[row] = flow_failure(
                one.case, one.batch.reference[0], one.answers.point.vm[0], one.answers.imbalance[0]
            )
    rows = np.flatnonzero(solution.answers.status == Status.INFEASIBLE)
    if len(rows):
        bad = solution if solution.scenarios is None else solution[rows]
        found = list(binding_limits(bad))
        limits = _limits(found)
        missing = np.stack([np.atleast_2d(values) for values in (bad.unserved, bad.surplus, bad.surplus_q)], axis=1)
        for k, row in enumerate(rows):
            amounts = np.where(np.abs(missing[k]) > TRACE * np.abs(missing[k]).max(), missing[k], 0)
            cut = _cut_off(bad.case, bad.batch.row(k).reference, amounts)
            kinds = limits.get(k, {})
            bound = "; ".join(f"{WORDS.get(limit, limit)} of {listed(*where)}" for limit, where in kinds.items())
            broken = _broken(found, k)
            sentences = [cut, *broken.values(), _amounts(bad.case, *amounts), bound and f"Limited by {bound}."]
            cause = "islanding" if cut else CAUSES[next(iter(broken | kinds))] if broken or kinds else "transfer"
            texts[row] = cause, " ".join(filter(None, sentences))
            if bad.batch.row(k).reference.max() < 0:
                texts[row] = "capacity", f"No generator is running. {_amounts(bad.case, *amounts)}".strip()
            elif np.isnan(missing[k]).all():
                texts[row] = "model", f"The problem that {bad.method} solves has no solution; it may not be the grid's."
    for status, words in IN_STEPS.items():
        for row in np.flatnonzero(np.isfinite(solution.answers.continuous_cost) & (solution.answers.status == status)):
            texts[row, 1] = words.format(texts[row, 1])
    return pd.DataFrame(texts, columns=["cause", "reason"])


def flow_failure(case: Case, reference: Array, vm: Array, mismatch: Array) -> tuple[str, str]:
    """The cause and the reason for a power flow that has not converged. `mismatch` (2 n_bus,) is missing, in p.u."""
    live = reference >= 0
    if not live.any():
        return "capacity", "No generator is running."
    surplus = -mismatch.reshape(2, -1) * live * case.base_mva
    if not np.isfinite(surplus).all():
        return "divergence", "The power flow does not converge, as its equations are singular."
    if not surplus[1].any() and (surplus[0] >= 0).all() != (surplus[0] <= 0).all():
        total = surplus[0].sum()
        cause, limit, what = (
            ("capacity", "pg_max", "missing") if total < 0 else ("minimum output", "pg_min", "too much")
        )
        where = listed("bus", case.buses.called(np.argsort(-np.abs(surplus[0]))[: np.count_nonzero(surplus[0])]))
        return cause, f"The units that share the slack, at {where}, are at their {limit}: {abs(total):,.4g} MW {what}."
    # What cannot get through is missing at one end and left over at the other. The larger side is named.
    surplus[(np.abs(surplus) < MINOR * np.abs(surplus).max()) | (surplus * surplus.sum(axis=1)[:, None] < 0)] = 0
    lowest = np.where(live, vm, np.inf).argmin()
    return "divergence", (
        f"The power flow does not converge. At its closest: {_amounts(case, np.zeros(0), *surplus)} "
        f"The lowest voltage is then {vm[lowest]:.2f} p.u., at bus {case.buses.called([lowest])[0]}."
    )


def listed(noun: str, ids: Sequence[object] | Array) -> str:
    """As in "buses 4, 9, 12 and 5 more"."""
    names = list(map(str, ids if len(ids) <= NAMED + 1 else [*ids[:NAMED], f"{len(ids) - NAMED:,} more"]))
    if len(names) == 1:
        return f"{noun} {names[0]}"
    return f"{noun}{'es' if noun.endswith(('s', 'ch')) else 's'} {', '.join(names[:-1])} and {names[-1]}"


def _cut_off(case: Case, reference: Array, amounts: Array) -> str:
    """Name the buses that have left the part with the most capacity, if power is missing or left over there."""
    node = network_of(case).node
    before, after = make_batch(case).reference[0][node], reference[node]
    units, cut = case.generators, np.zeros(case.n_bus, bool)
    capacity = 1e-6 + np.bincount(units.bus, np.where(units.in_service, units.pg_max.clip(0, 1e9), 0), case.n_bus)
    for island in np.unique(before[before >= 0]):
        inside = before == island
        live = inside & (after >= 0)
        cut |= inside & (after != np.bincount(after[live], capacity[live], case.n_bus).argmax())
    if not amounts[:, cut].any():
        return ""
    return f"Cut off from the grid: {listed('bus', case.buses.called(cut))}."


def _broken(found: list[Binding], scenario: int) -> dict[str, str]:
    """By kind of limit, a sentence on those that give way whatever is shed."""
    sentences = {}
    for limit in found:
        at = np.flatnonzero((limit.scenario == scenario) & (limit.excess > 0) & ~limit.is_soft)
        if len(at):
            at, unit = at[np.argsort(-limit.excess[at], kind="stable")], UNITS.get(CAUSES[limit.name], " MVA")
            where = listed(limit.table.noun, limit.table.called(limit.row[at]))
            amount = f"{'up to ' * (len(at) > 1)}{limit.excess[at[0]]:.4g}{unit}"
            what, how = WORDS.get(limit.name, f"the {limit.name}"), "missed" if limit.name in FLOORS else "exceeded"
            sentences[limit.name] = f"No shedding can keep {what} of {where}: it is {how} by {amount}."
    return sentences


def _amounts(case: Case, lost: Array, surplus: Array, surplus_q: Array) -> str:
    kinds = (
        (lost, "MW unserved"),
        (surplus, "MW too much"),
        (-surplus, "MW missing"),
        (surplus_q, "MVAr too much"),
        (-surplus_q, "MVAr missing"),
    )
    parts = []
    for values, what in kinds:
        buses = np.argsort(-values, kind="stable")[: np.count_nonzero(values > 0)]
        if len(buses):
            parts.append(
                f"{float(f'{values[buses].sum():.4g}'):,g} {what} at {listed('bus', case.buses.called(buses))}"
            )
    return "; ".join(parts) + "." if parts else ""


def _limits(binding: list[Binding]) -> dict[int, dict[str, tuple[str, list[str]]]]:
    """By position of the scenario, the kinds of limit to blame and their elements, the weightiest first.

    A limit weighs what easing it in proportion to its size would relieve, which makes MVA and p.u. comparable.
    """
    found: dict[int, list[tuple[float, str, str, list[str]]]] = {}
    for limit in binding:
        weight = (limit.excess == 0) * limit.value * limit.size
        for scenario, positions in _groups(limit.scenario):
            order = positions[np.argsort(-weight[positions], kind="stable")]
            order = order[weight[order] >= MINOR * weight[order[0]]]
            ids = limit.table.called(limit.row[order])
            found.setdefault(scenario, []).append((weight[positions].sum(), limit.name, limit.table.noun, ids))
    return {scenario: _blamed(kinds) for scenario, kinds in found.items()}


def _blamed(kinds: list[tuple[float, str, str, list[str]]]) -> dict[str, tuple[str, list[str]]]:
    least = max(MINOR * max(kind[0] for kind in kinds), 1e-6)
    # A small requirement weighs little beside the capacity that it holds back, and still is why load is shed.
    kinds = [kind for kind in kinds if kind[0] >= (1e-6 if kind[1] in WORDS else least)]
    congested = any(CAUSES[kind[1]] in FOREMOST for kind in kinds)
    kinds.sort(key=lambda kind: (congested and kind[1].startswith(("pg", "reserve_")), -kind[0]))
    return {name: (noun, ids) for _, name, noun, ids in kinds[:NAMED]}


def _groups(ordered: Array) -> Iterable[tuple[int, Array]]:
    values, starts = np.unique(ordered, return_index=True)
    return zip(values.tolist(), np.split(np.arange(len(ordered)), starts[1:]), strict=False)
