"""The outages and limits of a secure dispatch as tables, under the case's own ids and names."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.answers import Status
from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.methods.flow.outages import Outage, without
from opfnet.results.names import names_of
from opfnet.results.reasons import explain
from opfnet.results.solution import Solution
from opfnet.studies.outages import KINDS
from opfnet.studies.secure_adjoint import VOLTAGE_MOVE
from opfnet.studies.secure_outages import COLLAPSE, RATINGS, SHORTFALL, Breaches
from opfnet.studies.secure_search import MARGINS, Search
from opfnet.studies.shortfalls import shortfalls

#: In the order of the table. The first two are not survived; the last is for a case that is infeasible as it stands.
STATUSES = ("hopeless", "unsecured", "islanding", "corrected", "secure", "not studied")
PRICED = 1e-4  #: of the median price; a cut with a lower dual does not bind


def binding(search: Search) -> tuple[Breaches, Array]:
    """The pairs of an outage and a limit that raise the cost, and their duals."""
    cuts, outcomes = search.cuts, search.outcomes
    keys, at = np.unique(outcomes.keys(cuts.outage, cuts.limit), return_inverse=True)
    dual = np.bincount(at, cuts.dual * (cuts.excess(search.answers) > -MARGINS[1]), len(keys))
    outage, limit = np.divmod(keys, outcomes.n_limit)
    binds = (dual > PRICED * search.price) & ~np.isin(outage, search.breaches.outage)
    return Breaches(outage[binds], limit[binds], outcomes.excess_of(search.answers, outage[binds], limit[binds])), dual[
        binds
    ]


def limit_table(search: Search, labels: list[str]) -> pd.DataFrame:
    """The limits that bind, dearest first, and then those that outages break, worst first."""
    (pairs, dual), broken = binding(search), search.breaches
    order = np.argsort(-dual, kind="stable")
    pairs = Breaches.joined([pairs.take(order), broken.take(np.argsort(-broken.excess, kind="stable"))])
    columns = _described(search.outcomes.eased, pairs)
    price = np.r_[dual[order], np.full(len(broken.limit), np.nan)] / columns.pop("scale")
    first = {"outage": np.array(labels, object)[pairs.outage], "state": np.where(np.isnan(price), "broken", "binds")}
    return pd.DataFrame(first | columns | {"price": price})


def _described(case: Case, pairs: Breaches) -> dict[str, Array]:
    """`scale` is the limit's unit for each unit of the excess."""
    buses, branches, n_bus, n_branch = case.buses, case.branches, case.n_bus, case.n_branch
    kind = np.searchsorted(np.cumsum([1, 1, n_branch, n_bus]), pairs.limit, "right")

    def column(special: Any, of_branches: Array, of_buses: Array, at_bottom: Array | None = None) -> Array:
        parts = [special] * RATINGS, of_branches, of_buses, of_buses if at_bottom is None else at_bottom
        return np.concatenate([np.array(part, float if isinstance(special, float) else object) for part in parts])[
            pairs.limit
        ]

    scale = np.array([np.nan, case.base_mva, case.base_mva, VOLTAGE_MOVE, VOLTAGE_MOVE])[kind]
    rating = np.minimum(branches.rating_from, branches.rating_to)
    bound = np.where(kind == SHORTFALL, 0, column(np.nan, rating, buses.vm_max, buses.vm_min))
    is_named = (buses.name != "").any() or (branches.name != "").any()
    return {
        "element": np.array(["", "", "branch", "bus", "bus"], object)[kind],
        "id": column(None, branches.id, buses.id),
        **({"name": column("", _branch_names(case), buses.name)} if is_named else {}),
        "limit": np.array(["power flow", "unserved", "rating", "vm_max", "vm_min"], object)[kind],
        "value": bound + pairs.excess * scale * np.where(kind == 4, -1, 1),
        "bound": bound,
        "unit": np.array(["", "MW", "MVA", "p.u.", "p.u."], object)[kind],
        "scale": np.nan_to_num(scale, nan=case.base_mva),
    }


def _branch_names(case: Case) -> Array:
    """A branch without a name goes by those of its buses."""
    branches, is_named = case.branches, (case.buses.name != "").any()
    return np.where((branches.name == "") & is_named, names_of(case, branches), branches.name)


def outage_table(search: Search, labels: list[str], solution: Solution) -> pd.DataFrame:
    """Those that are not survived come first, then those that bind."""
    outcomes, case, n = search.outcomes, search.case, len(labels)
    worst, (pairs, dual) = search.breaches.worst_of_outages(1), binding(search)
    is_broken = np.isin(np.arange(n), worst.outage)
    is_hopeless = np.zeros(n, bool)
    is_hopeless[worst.outage] = outcomes.are_hopeless(search.answers, worst.outage)
    kinds = is_hopeless, is_broken, outcomes.cut_off > 0, ~np.isnan(outcomes.moved), np.full(n, solution.solved)
    tier = np.select(kinds, range(len(kinds)), len(kinds))
    violation, least = np.zeros(n) if solution.solved else np.full(n, np.nan), np.full(n, np.nan)
    violation[worst.outage] = _in_per_unit(case, worst)
    best = Breaches(worst.outage, outcomes.least_limit[worst.outage], outcomes.least[worst.outage].clip(0))
    least[worst.outage] = _in_per_unit(case, best)
    unserved, reason = np.where(solution.solved, 0.0, np.full(n, np.nan)), np.full(n, "", object)
    for k, now, at_best in zip(
        worst.outage, _phrases(outcomes.eased, worst), _phrases(outcomes.eased, best), strict=True
    ):
        unserved[k], reason[k] = _why(search, k, now, at_best)
    for k in np.flatnonzero(outcomes.cut_off > 0):
        reason[k] = f"It cuts off {outcomes.cut_off[k] * case.base_mva:,.4g} MW of load. {reason[k]}".strip()
    index, columns = _elements(solution, list(outcomes.outages), labels)
    columns |= {
        "status": np.array(STATUSES, object)[tier],
        "secure": ~is_broken & solution.solved,
        "binds": np.isin(np.arange(n), pairs.outage),
        "loading": 100 * outcomes.extremes[:, 0],
        "vm_min": outcomes.extremes[:, 1],
        "vm_max": outcomes.extremes[:, 2],
        **({} if outcomes.reach is None else {"redispatch": np.nan_to_num(outcomes.moved) * case.base_mva}),
        "cut_off": outcomes.cut_off * case.base_mva,
        "violation": violation,
        "least_violation": least,
        "unserved": unserved,
        "reason": reason,
    }
    keys = -np.nan_to_num(columns["loading"]), -outcomes.cut_off, -np.nan_to_num(violation, nan=np.inf)
    order = np.lexsort([*keys, -np.nan_to_num(unserved), -np.bincount(pairs.outage, dual, n), np.minimum(tier, 2)])
    return pd.DataFrame(columns, index).iloc[order]


def _in_per_unit(case: Case, pairs: Breaches) -> Array:
    excess = pairs.excess * np.where(pairs.limit >= RATINGS + case.n_branch, VOLTAGE_MOVE, 1)
    return np.where(pairs.limit == COLLAPSE, np.nan, excess)


def _phrases(case: Case, pairs: Breaches) -> list[str]:
    """As in "branch 21 at 231.5 MVA of 186"."""
    columns, texts = _described(case, pairs), []
    for k, limit in enumerate(pairs.limit):
        element, id_, value, bound, unit = (columns[name][k] for name in ("element", "id", "value", "bound", "unit"))
        name = f" ({columns['name'][k]})" if "name" in columns and columns["name"][k] else ""
        usual = f"{element} {id_}{name} at {value:,.4g} {unit} against {bound:,.4g}"
        texts.append({COLLAPSE: "no power flow", SHORTFALL: f"{value:,.4g} MW unserved"}.get(limit, usual))
    return texts


def _why(search: Search, k: int, now: str, at_best: str) -> tuple[float, str]:
    """The least MW that is lost with every unit free, and the reason why an outage is not survived."""
    outcomes, free = search.outcomes, search.outcomes.free[k]
    text = f"It leaves {now}."
    if outcomes.least[k] <= MARGINS[0]:
        text += " A dispatch that survives it was found, but none that survives the others too."
    elif now != at_best:
        text += f" The best dispatch for it left {at_best}."
    if free.status[0] != Status.INFEASIBLE:
        is_known = free.status[0] == Status.OPTIMAL
        return 0.0 if is_known else np.nan, text + " A free re-dispatch would survive it." * int(is_known)
    after = Solution(*without(outcomes.eased, outcomes.outages[k]), "ac", free)
    return shortfalls(after)["unserved"][0], f"{text} Even with every unit free: {explain(after)['reason'][0]}"


def _elements(solution: Solution, outages: list[Outage], labels: list[str]) -> tuple[pd.MultiIndex, dict[str, Array]]:
    """What goes out, where it is, and what it carried. An outage of several elements goes by its label."""
    case, n = solution.case, len(outages)
    columns = {name: np.full(n, None) for name in ("element", "id", "name", "bus_from", "bus_to")}
    columns["element"][:], columns["id"][:], columns["name"][:], flow = "several", labels, "", np.full(n, np.nan)
    for kind, carried in zip(KINDS, (solution.p_from, solution.pg, solution.dc_line_p), strict=True):
        table, single = getattr(case, kind), [k for k in range(n) if sum(map(len, outages[k])) == 1]
        at = [k for k in single if getattr(outages[k], kind)]
        rows = [getattr(outages[k], kind)[0] for k in at]
        columns["element"][at], columns["id"][at], flow[at] = table.noun, table.id[rows], carried[rows]
        columns["name"][at] = (_branch_names(case) if kind == "branches" else table.name)[rows]
        for name, end in zip(
            ("bus_from", "bus_to"), ["bus"] if kind == "generators" else ["bus_from", "bus_to"], strict=False
        ):
            columns[name][at] = case.buses.id[getattr(table, end)[rows]]
    if not any(columns["name"]):
        del columns["name"]
    index = pd.MultiIndex.from_arrays([columns.pop("element"), columns.pop("id")], names=["element", "id"])
    return index, columns | {"flow": flow}
