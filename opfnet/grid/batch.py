"""Scenarios as solvers take them: in per unit, with outages resolved into islands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from opfnet.grid.case import Case
from opfnet.grid.network import Network, build_network, network_of, sum_columns, voltage_range
from opfnet.grid.reserves import HEADROOM, reserve_limits
from opfnet.grid.rows import Rows, joined
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import QUANTITIES, Scenarios, case_in, end_ratings, nominal, reactive_demand
from opfnet.grid.tables import Array
from opfnet.grid.validation import refuse
from opfnet.support.errors import InputError


class Batch(NamedTuple):
    """`load` has a row for each scenario. Any other array has that too, or a single row that holds for all.

    An island with no running generator is dead: its branches and shunts are off, and its demand is `stranded`.
    """

    load: Array  #: (n, 2 n_bus) P and then Q demand
    lower: Array  #: (n, n_injection) may be infinite; both bounds are 0 for a unit that is off
    upper: Array
    cost: Array  #: (n, n_injection, >= 3) $/h; column k multiplies the injection to the power k
    row_lower: Array  #: (n, n_row) infinite where a row's element is off
    row_upper: Array
    branch_on: Array  #: (n, n_branch)
    reference: Array  #: (n, n_bus) the angle reference of each bus's island; -1 if dead, out of service or fused
    stranded: Array  #: (n, 2 n_bus) P and Q demand in dead islands, which is not in `load`
    rating: Array  #: (n, 2 n_branch) from ends and then to ends
    vm_min: Array  #: (n, n_bus)
    vm_max: Array
    setting_lower: Array  #: (n, n_setting) a control whose two ends are equal is held there
    setting_upper: Array

    @property
    def n(self) -> int:
        return len(self.load)

    def take(self, rows: Array | slice) -> Batch:
        """The scenarios at `rows`: positions, a mask or a slice."""
        return Batch(*(values if len(values) == 1 and values is not self.load else values[rows] for values in self))

    def row(self, k: int) -> Batch:
        """Scenario `k`, with no scenario axis."""
        return Batch(*(values[min(k, len(values) - 1)] for values in self))


def make_batch(case: Case, scenarios: Scenarios | None = None) -> Batch:
    """The batch of scenarios that are aligned with `case`, or of the case itself."""
    base = case.built(nominal_batch)
    if scenarios is None:
        return base
    if not len(scenarios):
        return base._replace(load=base.load[:0])
    given = scenarios.given()
    if given.keys() <= {"pd", "qd"} and base.reference.min() >= 0 and not len(case.dc_lines):
        return base._replace(load=_demand(case, given, len(scenarios)))
    return _resolve(case, given, len(scenarios), scenarios.marks("cost_linear", case.generators))


def with_rows(case: Case, rows: Rows) -> Case:
    """The case with more rows. It takes over what was worked out for `case`, as a study may ask for many."""
    network, batch = network_of(case), make_batch(case)
    network = replace(network, rows=joined([network.rows, rows]))
    batch = batch._replace(
        row_lower=np.c_[batch.row_lower, rows.lower[None]], row_upper=np.c_[batch.row_upper, rows.upper[None]]
    )
    further = joined([case.further_rows, rows]) if case.further_rows else rows
    return case.with_rows(further, {build_network: network, nominal_batch: batch})


def check_scenarios(case: Case, scenarios: Scenarios) -> Scenarios:
    """Align scenarios with their case, and refuse any that contradicts itself."""
    if not isinstance(scenarios, Scenarios):
        raise InputError(f"scenarios: expected opfnet.Scenarios(pd=..., qd=...), got {type(scenarios).__name__}")
    if not len(scenarios):
        raise InputError("scenarios: expected at least one row, got none")
    scenarios = scenarios.aligned(case)
    given, units, branches = scenarios.given(), case.generators, case.branches

    def reject(bad: Array, ids: Array, noun: str, expected: str) -> None:
        if bad.any():
            row, column = np.argwhere(bad)[0]
            raise InputError(f"scenario {row}, {noun} {ids[column]}: expected {expected}")

    for low, high in (("pg_min", "pg_max"), ("qg_min", "qg_max")):
        if given.keys() & {low, high, "generator_on"}:
            crossed = _value(case, given, low) > _value(case, given, high)
            reject(crossed & _value(case, given, "generator_on"), units.id, "generator", f"{low} at or below {high}")
    if "cost_quadratic" in given:
        bent = units.is_piecewise & (given["cost_quadratic"] != 0)
        reject(bent, units.id, "generator", "no quadratic term on a piecewise cost")
    for name in given.keys() & {"pd", "qd"}:
        lost = _aimed_at(case, scenarios, name, ~case.buses.in_service)
        reject(lost, case.buses.id, "bus", f"no {name}, as it is out of service; case.edit can set its in_service")
    for name in given.keys() & {"pg_min", "pg_max"}:
        idle = ~(units.in_service | scenarios.marks("generator_on", units)) | ~case.buses.in_service[units.bus]
        hint = "generator_on or case.edit can switch it on"
        reject(_aimed_at(case, scenarios, name, idle), units.id, "generator", f"no {name}, as it is off; {hint}")
    if given.keys() & {"vm_min", "vm_max"}:
        lowest, highest = voltage_range(case, _value(case, given, "vm_min"), _value(case, given, "vm_max"))
        reject((lowest > highest) | (highest <= 0), case.buses.id, "bus", "vm_min at or below a positive vm_max")
    for name in given.keys() & {"interface_min", "interface_max"}:
        interfaces = case.interfaces
        crossed = _value(case, given, "interface_min") > _value(case, given, "interface_max")
        reject(crossed & interfaces.in_service, interfaces.id, "interface", "interface_min at or below interface_max")
        lost = _aimed_at(case, scenarios, name, ~interfaces.in_service)
        reject(lost, interfaces.id, "interface", f"no {name}, as it is out of service; case.edit can set in_service")
    if "branch_on" in given:
        ends = network_of(case).ends
        unusable = (branches.r == 0) & (branches.x == 0) | (ends[0] == ends[1])
        reject(unusable & given["branch_on"], branches.id, "branch", "two buses and an impedance, as it is switched on")
    return scenarios


def _aimed_at(case: Case, scenarios: Scenarios, name: str, idle: Array) -> Array:
    """Where an `idle` element gets a value of its own, which would be lost. Scaling a whole row gives it none."""
    if not idle.any():
        return idle[None]
    values, usual = getattr(scenarios, name), nominal(case, name)
    changed = values != usual
    is_selective = not changed.any(axis=0)[~idle & (usual != 0) & np.isfinite(usual)].all()
    is_named = scenarios.marks(name, getattr(case, QUANTITIES[name]))
    return changed & (values != 0) & idle & (is_selective | is_named | (usual == 0))


def has_own_limits(case: Case, batch: Batch, names: tuple[str, ...] = ("rating", "vm_min", "vm_max")) -> Array:
    """(n,) which scenarios have other ratings or voltage ranges than the case."""
    base, differs = make_batch(case), np.zeros(batch.n, bool)
    for ours, usual in ((getattr(batch, name), getattr(base, name)) for name in names):
        if ours is not usual:
            differs |= ~np.isclose(ours, usual, 1e-12, 0).all(axis=1)
    return differs


def with_limits_of(case: Case, batch: Batch) -> Case:
    """The case with the ratings and voltage ranges of a batch of one, for models that hold them as constants."""
    if not has_own_limits(case, batch)[0]:
        return case
    rating_from, rating_to = batch.rating.reshape(2, -1) * case.base_mva
    return case.replace(
        buses=case.buses.replace(vm_min=batch.vm_min[0], vm_max=batch.vm_max[0]),
        branches=case.branches.replace(rating_from=rating_from, rating_to=rating_to),
    )


def one_scenario(case: Case, scenario: Scenarios | None) -> Scenarios | None:
    """A checked and aligned copy."""
    scenario = None if scenario is None else check_scenarios(case, scenario).copy()
    if scenario is not None and len(scenario) != 1:
        raise InputError(f"scenario: expected one, such as scenarios[0], got {len(scenario)}")
    return scenario


def case_of(case: Case, scenario: Scenarios | None) -> Case:
    """The case as one scenario, if given, changes it."""
    scenario = one_scenario(require_case(case), scenario)
    return case if scenario is None else case_in(case, scenario)


def shed_ratio(pd: Any, qd: Any) -> Any:
    """The Q that goes with each unit of P that a bus sheds. One with next to no P has no power factor to keep."""
    has_load = 1.0 * (pd > 1e-3 * abs(qd))
    return has_load * qd / (has_load * pd + (1 - has_load))


def live_buses(case: Case, batch: Batch) -> Array:
    """(n_bus,) which are in service and connected to a running generator."""
    return (batch.reference[0, network_of(case).node] >= 0) & case.buses.in_service


def require_live(case: Case, batch: Batch, rows: Array) -> None:
    dead = np.isin(np.arange(case.n_bus), rows) & ~live_buses(case, batch)
    refuse(case.buses, dead, "a bus that is in service and connected to a running generator")


def nominal_batch(case: Case) -> Batch:
    if not (case.has_costs or network_of(case).injections.cost.any()):
        raise InputError(
            f"{case.name} has no generator costs: add them, or minimise losses "
            'with load_case(..., objective="losses") or --objective losses'
        )
    storage = case.storage
    reactive = storage.in_service & (storage.generator < 0) & ((storage.qg_min != 0) | (storage.qg_max != 0))
    refuse(storage, reactive, "no reactive power, which only a generator at its bus can give", "qg_min", "qg_max")
    return _resolve(case, {}, 1, np.zeros(case.n_gen, bool))


def _value(case: Case, given: dict[str, Array], name: str) -> Array:
    return given[name] if name in given else nominal(case, name)[None]


def _demand(case: Case, given: dict[str, Array], n: int) -> Array:
    load = np.empty((n, 2, case.n_bus))
    np.divide(_value(case, given, "pd"), case.base_mva, out=load[:, 0])
    np.divide(given["qd"] if "qd" in given else reactive_demand(case, given.get("pd")), case.base_mva, out=load[:, 1])
    return load.reshape(n, -1)


def _resolve(case: Case, given: dict[str, Array], n: int, repriced: Array) -> Batch:
    network, units, lines = network_of(case), case.generators, case.dc_lines
    injections, node, in_service = network.injections, network.node, case.buses.in_service
    unit_on = _value(case, given, "generator_on") & in_service[units.bus]
    line_on = lines.in_service & in_service[lines.bus_from] & in_service[lines.bus_to]
    branch_on = _value(case, given, "branch_on") & in_service[case.branches.bus_from] & in_service[case.branches.bus_to]

    fed = np.zeros((len(unit_on), case.n_bus), bool)
    scenario, unit = np.nonzero(unit_on & np.isnan(units.q_per_p))
    fed[scenario, node[units.bus[unit]]] = True
    fed[:, node[np.r_[lines.bus_from[line_on], lines.bus_to[line_on]]]] = True
    reference = island_references(network, branch_on, fed)
    live = reference >= 0
    unit_on = unit_on & live[:, node[units.bus]]

    load = _demand(case, given, n).reshape(n, 2, -1) * in_service
    if (case.buses.fused_to >= 0).any():
        load = sum_columns(load, node, case.n_bus)
    load[:, 0] += sum_columns(line_on * lines.loss / case.base_mva, node[lines.bus_to], case.n_bus)

    on = _side_by_side(unit_on, unit_on, line_on, line_on, line_on)
    lower, upper = (injections.split(np.where(on, limit, 0) / case.base_mva) for limit in _limits(case, given))
    rows, of_units = network.rows, np.isin(network.rows.table, ("generators", HEADROOM))
    row_on = np.ones((len(unit_on), len(rows)), bool)
    row_on[:, of_units] = unit_on[:, rows.element[of_units]]
    row_lower, row_upper = _row_limits(case, given)
    if len(injections.holders.unit):
        top, *ranges = reserve_limits(injections.holders, injections.totals(lower), injections.totals(upper))
        upper = _with_columns(upper, injections.reserves, top)
        row_lower, row_upper = map(_with_columns, (row_lower, row_upper), [rows.of(HEADROOM)] * 2, ranges)
    rating = network.rating if "rating" not in given else end_ratings(case, given["rating"]) / case.base_mva
    return Batch(
        *map(
            np.ascontiguousarray,
            (
                (load * live[:, None]).reshape(n, -1),
                lower,
                upper,
                _costs(case, given, repriced) * on[:, injections.quantity, None],
                np.where(row_on, row_lower, -np.inf),
                np.where(row_on, row_upper, np.inf),
                branch_on & live[:, network.ends[0]],
                reference,
                ((load + np.stack([network.current.real, network.current.imag])) * ~live[:, None]).reshape(n, -1),
                rating.reshape(len(given.get("rating", [0])), -1),
                *voltage_range(case, _value(case, given, "vm_min"), _value(case, given, "vm_max")),
                network.controls.lower[None],
                network.controls.upper[None],
            ),
        )
    )


def _row_limits(case: Case, given: dict[str, Array]) -> Iterator[Array]:
    """(n or 1, n_row) the lower ones, and then the upper."""
    rows = network_of(case).rows
    interfaces = rows.of("interfaces")
    for name, usual in (("interface_min", rows.lower), ("interface_max", rows.upper)):
        limits = _value(case, given, name)[:, rows.element[interfaces]] / case.base_mva
        yield _with_columns(usual[None], interfaces, limits)


def _with_columns(values: Array, at: Array | slice, columns: Array) -> Array:
    """A copy. Each of the two arrays has a row for each scenario, or one for all."""
    values = values.repeat(max(len(columns) // len(values), 1), axis=0)
    values[:, at] = columns
    return values


def _side_by_side(*parts: Array) -> Array:
    n = max(len(np.atleast_2d(part)) for part in parts)
    return np.hstack([np.broadcast_to(part, (n, part.shape[-1])) for part in parts])


def _limits(case: Case, given: dict[str, Array]) -> tuple[Array, Array]:
    """Lower and upper limits of the quantities, in MW and MVAr. At a fixed power factor, pg carries qg's limits."""
    pg_min, pg_max, qg_min, qg_max = (_value(case, given, name) for name in ("pg_min", "pg_max", "qg_min", "qg_max"))
    lines, ratio = case.dc_lines, case.generators.q_per_p
    tied = ~np.isnan(ratio)
    if tied.any():
        bounding = tied & (ratio != 0)
        at_min, at_max = (limit / np.where(bounding, ratio, 1) for limit in (qg_min, qg_max))
        pg_max = np.where(bounding, np.clip(np.maximum(at_min, at_max), pg_min, pg_max), pg_max)
        pg_min = np.where(bounding, np.clip(np.minimum(at_min, at_max), pg_min, pg_max), pg_min)
        qg_min, qg_max = np.where(tied, 0, qg_min), np.where(tied, 0, qg_max)
    return (
        _side_by_side(pg_min, qg_min, -lines.p_max, lines.q_from_min, lines.q_to_min),
        _side_by_side(pg_max, qg_max, -lines.p_min, lines.q_from_max, lines.q_to_max),
    )


def _costs(case: Case, given: dict[str, Array], repriced: Array) -> Array:
    """The piecewise cost of a unit that is `repriced` gives way to its linear one."""
    injections = network_of(case).injections
    cost = injections.cost[None]
    of_pg = np.flatnonzero(injections.quantity[: injections.reserves.start] < case.n_gen)
    if (straight := repriced & case.generators.is_piecewise).any():
        cost, entries = cost.copy(), of_pg[straight[injections.quantity[of_pg]]]
        cost[0, entries] = 0.0
        cost[0, entries, 1] = nominal(case, "cost_linear")[injections.quantity[entries]] * case.base_mva
    for power, name in ((1, "cost_linear"), (2, "cost_quadratic")):
        if name in given:
            change = (given[name] - nominal(case, name)) * case.base_mva**power
            cost = np.array(np.broadcast_to(cost, (len(change), *cost.shape[1:])))
            cost[:, of_pg, power] += change[:, injections.quantity[of_pg]]
    return cost


def island_references(network: Network, branch_on: Array, fed: Array) -> Array:
    """Each bus's reference: the case's own where its island has one, else the island's first bus that is `fed`."""
    n, n_bus = max(len(branch_on), len(fed)), network.n_bus
    # All scenarios are searched at once, as one graph with a copy of the buses for each.
    scenario, branch = np.nonzero(np.broadcast_to(branch_on, (n, network.n_branch)))
    edges = tuple(scenario * n_bus + network.ends[:, branch])
    graph = sparse.csr_array((np.ones(len(branch)), edges), shape=(n * n_bus, n * n_bus))
    n_island, island = connected_components(graph, directed=False)
    island = island.reshape(n, n_bus)
    chosen = np.full(n_island, -1)
    for candidates in (fed, network.is_reference):
        scenario, bus = np.nonzero(np.broadcast_to(candidates, island.shape))
        found, first = np.unique(island[scenario, bus], return_index=True)
        chosen[found] = np.where((candidates is fed) | (chosen[found] >= 0), bus[first], -1)
    reference = chosen[island]
    return np.where(network.is_reference & (reference >= 0), np.arange(n_bus), reference)
