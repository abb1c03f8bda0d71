"""From anyone's predictions to a Solution."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfnet.grid.answers import Answers, Point, Status
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.limit_tables import OF_DISPATCH
from opfnet.grid.network import Network, network_of, sum_columns
from opfnet.grid.reserves import fill_reserves
from opfnet.grid.sampling import require_case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.kernel.entry import lanes_for
from opfnet.methods.prediction import accept
from opfnet.methods.registry import METHODS
from opfnet.methods.verdicts import cross_examine
from opfnet.results.solution import Solution
from opfnet.results.violations import entries_of, imbalance
from opfnet.run.dispatching import require_no_controls
from opfnet.run.power_flow import power_flow
from opfnet.run.predictions import FIELDS, as_field, refuse_sizes, refuse_units
from opfnet.support.errors import InputError, require_number, require_options

METHOD = "prediction"
REACTIVE = {"qg", "dc_line_q_from", "dc_line_q_to"}


def evaluate(
    case: Case,
    scenarios: Scenarios | None = None,
    *,
    vm: Any = None,
    va: Any = None,
    pg: Any = None,
    qg: Any = None,
    verify: bool = False,
    time: float | None = None,
    **others: Any,
) -> Solution:
    """Predictions as a Solution, with the cost, flows and violation that they have in the AC problem.

    vm, va, pg, qg: p.u., degrees, MW and MVAr, with a row for each scenario: arrays, tensors, or DataFrames by id.
        Without `pg` or `qg`, the units give what the voltages ask of their buses.
        Without `va`, a power flow finds the rest from `pg` and from `vm` at the generators' buses.
    others: `price` and `price_q`, which make a better start; `dc_line_p`, `dc_line_q_from` and `dc_line_q_to`.
    verify: as for `solve`: have the exact solver say which scenarios are infeasible.
    time: the seconds that predicting all scenarios took, for `compare`.
    """
    require_options("evaluate", others, list(FIELDS), ("verify", "time"))
    case, seconds = require_case(case), np.nan if time is None else require_number("time", time)
    require_no_controls(case, "evaluate")
    scenarios = None if scenarios is None else check_scenarios(case, scenarios).copy()
    given = {"vm": vm, "va": va, "pg": pg, "qg": qg, **others}
    fields = {name: as_field(case, scenarios, name, values) for name, values in given.items() if values is not None}
    if not (fields.keys() >= {"vm", "va"} or (fields.keys() >= {"vm", "pg"} and not fields.keys() & REACTIVE)):
        raise InputError(
            "evaluate: expected vm and va, with or without pg and qg; or, for a power flow, vm and pg alone; "
            f"got {', '.join(fields) or 'none of them'}"
        )
    if "price_q" in fields and "price" not in fields:
        raise InputError("price_q: expected it together with price, got it alone")
    network, batch = network_of(case), make_batch(case, scenarios)
    refuse_sizes(case, batch, fields)
    with np.errstate(invalid="ignore", over="ignore"):  # a network that has diverged gives inf and NaN
        point = _point(case, batch, fields)
        _require_columns(case, point, fields)
        if "va" in fields:
            refuse_units(case, batch, point)
        else:
            point = _by_power_flow(case, scenarios, point)
        _balance(case, batch, point, fields)
        fill_reserves(network, batch, point.injection)
    answers = Answers.blank(network, batch.n)
    # Only the differences of angles have a meaning, so a reference bus may have any.
    accept(case, batch._replace(reference=np.where(batch.reference < 0, -1, case.n_bus)), answers, point)
    cross_examine(case, METHODS["nn"], batch, answers, bool(verify), lanes_for(batch.n))
    answers.time[:] = seconds / batch.n
    return Solution(case, scenarios, METHOD, answers)


def _point(case: Case, batch: Batch, fields: Mapping[str, Array]) -> Point:
    """What is left out is NaN, except where it has no part to play: at a dead bus, or a unit that cannot move."""
    network, base, n = network_of(case), case.base_mva, batch.n
    values = {name: fields.get(name, np.full((n, len(getattr(case, table))), np.nan)) for name, table in FIELDS.items()}
    quantities = np.hstack([-values[name] if name == "dc_line_p" else values[name] for name in OF_DISPATCH]) / base
    # At a fixed power factor, the entry of qg is only what departs from it.
    tied = np.flatnonzero(~np.isnan(case.generators.q_per_p))
    quantities[:, case.n_gen + tied] -= quantities[:, tied] * case.generators.q_per_p[tied]
    injection = network.injections.split(quantities)
    injection[:, network.injections.reserves] = 0.0
    injection = np.where(np.isnan(injection) & (batch.lower == batch.upper), batch.lower, injection)
    vm, va = (np.where(batch.reference >= 0, values[name], idle) for name, idle in (("vm", 1.0), ("va", 0.0)))
    if "va" not in fields:  # a magnitude is needed only where a unit or a converter holds it
        units, lines = case.generators, case.dc_lines
        held = np.r_[units.bus[units.in_service], lines.bus_from[lines.in_service], lines.bus_to[lines.in_service]]
        vm = np.where(np.isin(np.arange(case.n_bus), network.node[held]), vm, 1.0)
    price = np.hstack([values["price"], values["price_q"]]) * base
    if "price" in fields and "price_q" not in fields:
        price[:, case.n_bus :] = 0.0
    return Point.unknown(network, n, vm=vm, va=np.radians(va), injection=injection, price=price)


def _require_columns(case: Case, point: Point, fields: Mapping[str, Array]) -> None:
    """Refuse a field that lacks an element in all scenarios. One that is NaN throughout is a prediction that failed."""
    ends = np.cumsum([len(getattr(case, FIELDS[name])) for name in OF_DISPATCH])
    known = {"vm": point.vm, "va": point.va}
    known |= zip(OF_DISPATCH, np.hsplit(network_of(case).injections.totals(point.injection), ends[:-1]), strict=True)
    for name, values in known.items():
        is_needed = name.startswith("dc_line") and ("va" in fields or name not in REACTIVE)
        is_due = not np.isnan(fields[name]).all() if name in fields else is_needed
        if is_due and (never := np.isnan(values).all(axis=0)).any():
            table = getattr(case, FIELDS[name])
            raise InputError(f"{name}: expected a value for {table.noun} {table.called(never)[0]}, got none")


def _balance(case: Case, batch: Batch, point: Point, fields: Mapping[str, Array]) -> None:
    """Fill in pg and then qg, where they were left out, so that each bus with a unit that can move is balanced."""
    network = network_of(case)
    for name in ("pg", "qg"):
        if name not in fields:
            entries = np.flatnonzero(entries_of(case, name))
            point.injection[:, entries] = 0.0
            rest = point._replace(injection=np.where(np.isnan(point.injection), 0.0, point.injection))
            point.injection[:, entries] = _shared(network, batch, entries, imbalance(network, batch, rest))


def _shared(network: Network, batch: Batch, entries: Array, needed: Array) -> Array:
    """The cheapest way for `entries` to give each balance what it needs. Beyond their limits they share evenly."""
    balances, at = np.unique(network.injections.row[entries], return_inverse=True)
    lower, upper, needed = batch.lower[:, entries], batch.upper[:, entries], needed[:, balances]
    # A slight curvature has units of equal cost, such as all reactive ones, share alike.
    slope, curvature = batch.cost[:, entries, 1], np.maximum(2 * batch.cost[:, entries, 2], 1e-3)

    def total(values: Array) -> Array:
        return sum_columns(values, at, len(balances))

    def offered(price: Array) -> Array:
        return np.clip((price[:, at] - slope) / curvature, lower, upper)

    price, step = np.zeros(needed.shape), 1e9
    for _ in range(70 if len(balances) < len(entries) else 0):
        price, step = price + np.where(total(offered(price)) < needed, step, -step), step / 2
    given = offered(price) if len(balances) < len(entries) else np.clip(0, lower, upper)
    takes = 1.0 * (lower < upper)
    return given + takes * ((needed - total(given)) / np.maximum(total(takes), 1))[:, at]


def _by_power_flow(case: Case, scenarios: Scenarios | None, point: Point) -> Point:
    """The units keep `vm` and `pg`, but for the slack. A scenario without all set points, or that diverges, is NaN."""
    network, local = network_of(case), case.built(_regulating_own_buses)
    is_open = (network.injections.row >= case.n_bus) & np.isnan(point.injection)  # reactive powers
    told = Answers.blank(network, len(point.vm))
    told.point.put(slice(None), point._replace(injection=np.where(is_open, 0.0, point.injection)))
    told.status[:] = Status.APPROXIMATE
    known = np.flatnonzero(np.isfinite(np.c_[told.point.injection, point.vm]).all(axis=1))
    found = Point.unknown(network, len(point.vm), price=point.price)
    if len(known):
        some = None if scenarios is None else scenarios[known]
        flow = power_flow(local, some, dispatch=Solution(local, some, METHOD, told.take(known)), progress=False).answers
        converged = flow.status == Status.CONVERGED
        for name in ("vm", "va", "injection"):
            getattr(found, name)[known[converged]] = getattr(flow.point, name)[converged]
    return found


def _regulating_own_buses(case: Case) -> Case:
    return (
        case
        if (case.generators.regulated_bus < 0).all()
        else case.replace(generators=case.generators.replace(regulated_bus=-1))
    )
