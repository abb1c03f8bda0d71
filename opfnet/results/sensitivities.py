"""What an optimum would do if its inputs changed: derivatives, the parts of its prices, and marginal emissions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from opfnet.grid.case import Case
from opfnet.grid.network import network_of, sum_columns
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.methods.ac.attempts import chunk_size
from opfnet.methods.flow.adjoint import FlowAdjoint
from opfnet.methods.flow.analysis import wiring_of
from opfnet.methods.flow.roles import anchors
from opfnet.methods.flow.set_points import as_quantities
from opfnet.methods.gradients.derivatives import FIELDS, INPUTS, derivatives_at, width_of
from opfnet.methods.gradients.products import picking
from opfnet.methods.registry import names_of
from opfnet.support.errors import InputError, require_choice, require_options
from opfnet.support.parallel import count_workers, in_order, progress_bar

if TYPE_CHECKING:
    from pandas import DataFrame

    from opfnet.results.solution import Solution

MOST_NUMBERS = 100_000_000  #: 800 MB
MOST_SOLVES = 2048  #: of a chunk, so that the bar moves


def sensitivity(
    solution: Solution, of: str, to: str = "pd", *, rows: Any = None, columns: Any = None, **options: Any
) -> Any:
    """(n, rows, columns), in the unit of `of` for each unit of `to`. It is NaN where there is no derivative.

    rows, columns: ids or names; by default all. A single one has no axis, nor has "cost", nor a lone scenario.
    options: `workers` and `progress`, as for `solve`.
    """
    require_options("sensitivity", options, ("workers", "progress"), ("rows", "columns"))
    case, of, to = solution.case, require_choice("of", of, FIELDS), require_choice("to", to, INPUTS)
    picked, across = _chosen(case, "rows", FIELDS[of], rows), _chosen(case, "columns", INPUTS[to], columns)
    if (size := len(solution) * picked.size * across.size) > MOST_NUMBERS:
        raise InputError(
            f"sensitivity of {of} to {to}: expected at most {MOST_NUMBERS:,} numbers, got {size:,}; "
            "choose rows= or columns=, or some scenarios"
        )
    found = _jacobians(solution, of, picking(picked.ravel(), width_of(case, of)), to, across.ravel(), **options)
    return _as_field(solution, found.reshape(len(solution), *picked.shape, *across.shape))


def marginal_emissions(solution: Solution, *, rates: Any = None, **options: Any) -> Array:
    """(n, n_bus) t/MWh. `rates` are t/MWh for all generators, or for some by id or name, in place of the case's."""
    require_options("marginal_emissions", options, ("workers", "progress"), ("rates",))
    case = solution.case
    if rates is None and not case.generators.emission_rate.any():
        raise InputError(
            f"marginal_emissions: no generator of {case.name} has an emission_rate; "
            'give rates=, or case.edit("generators", ids, emission_rate=...)'
        )
    weights = sparse.csr_array(_rates(case, rates)[None])
    return _as_field(solution, _jacobians(solution, "pg", weights, "pd", np.arange(case.n_bus), **options)[:, 0])


def price_parts(solution: Solution, *, reference: Any = None, **options: Any) -> DataFrame:
    """A row for each bus, in $/MWh: price = energy + losses + congestion.

    reference: the bus whose price is that of energy, or "demand" for the mean by demand. By default, and in other
        islands than that of the bus, it is the angle reference.
    """
    from opfnet.results.frames import _frame

    require_options("price_parts", options, (), ("reference",))
    _require_exact(solution, "price_parts")
    case, size = solution.case, chunk_size(solution.case)
    is_mean = isinstance(reference, str) and reference.strip().lower() == "demand"
    bus = None if is_mean or reference is None else _chosen(case, "reference", "buses", reference)
    if bus is not None and (bus.ndim or not case.buses.in_service[bus]):
        raise InputError(f'reference: expected one bus that is in service, or "demand", got {reference!r}')
    parts = [solution] if len(solution) <= size else (solution[at : at + size] for at in range(0, len(solution), size))
    energy, losses = np.hstack([_energy_and_losses(part, bus, is_mean) for part in parts])
    congestion = np.atleast_2d(solution.price) - energy - losses
    return _frame(solution, case.buses, {"energy": energy, "losses": losses, "congestion": congestion}, ("price",))


def _energy_and_losses(solution: Solution, bus: Array | None, is_mean: bool) -> Array:
    case, batch, point = solution.case, solution.batch, solution.answers.point
    network, wiring, price = network_of(case), wiring_of(case), np.atleast_2d(solution.price)
    island = np.where(np.isnan(price), -1, anchors(case, batch))
    has_range = (as_quantities(case, batch.upper) > as_quantities(case, batch.lower)) & ~wiring.is_active
    is_anchor = island == np.arange(case.n_bus)
    holds = is_anchor | (sum_columns(1.0 * has_range, wiring.bus, case.n_bus) > 0)
    arriving = case.built(FlowAdjoint).arriving(point, batch.branch_on, island, holds)

    def over_island(values: Array) -> Array:
        group = (island + 1 + (case.n_bus + 1) * np.arange(len(island))[:, None]).ravel()
        return np.bincount(group, np.nan_to_num(values).ravel())[group].reshape(island.shape)

    weight = np.zeros(price.shape)
    if is_mean:
        weight[:] = np.maximum(batch.load[:, : case.n_bus], 0)
    elif bus is not None:
        weight[:, network.node[bus]] = 1.0
    weight = np.where(over_island(weight) > 0, weight, is_anchor)
    with np.errstate(invalid="ignore"):  # dead buses
        energy = over_island(weight * price) / over_island(weight)
        losses = energy * (arriving * over_island(weight) / over_island(weight * arriving) - 1)
    return np.where(np.isnan(price), np.nan, np.stack([energy, losses])[:, :, network.node])


def _jacobians(
    solution: Solution, of: str, weights: Any, to: str, columns: Array,
    workers: int | None = None, progress: bool | None = None,
) -> Array:  # fmt: skip
    _require_exact(solution, "a sensitivity")
    case, n, scenarios = solution.case, len(solution), solution.scenarios
    found, n_solve = np.empty((n, weights.shape[0], len(columns))), min(weights.shape[0], len(columns))
    if not found.size:
        return found
    size = min(chunk_size(case), max(MOST_SOLVES // n_solve // 8, 1) * 8)

    def work(first: int) -> int:
        rows = slice(first, first + size)
        some = derivatives_at(case, None if scenarios is None else scenarios[rows], solution.answers.take(rows))
        found[rows] = some.jacobian(of, weights, to, columns)
        return some.n

    threads = count_workers(1 if workers is None and n <= size else workers)
    with progress_bar("sensitivity", n, progress if n > size or progress else False) as advance:
        for done in in_order(work, range(0, n, size), threads):
            advance(done)
    return found


def _require_exact(solution: Solution, what: str) -> None:
    if solution.method not in names_of("is_exact"):
        raise InputError(
            f"{what} needs an optimum of the method {' or '.join(map(repr, names_of('is_exact')))}, got a solution by "
            f"{solution.method!r}; opfnet.nn has layers that differentiate QCAC and the power flow"
        )


def _chosen(case: Case, argument: str, table: str | None, keys: Any) -> Array:
    if table is None:
        if keys is not None:
            raise InputError(f"{argument}: expected none, as the cost is one number, got {keys!r}")
        return np.array(0)
    try:
        return np.arange(len(getattr(case, table))) if keys is None else getattr(case, table).rows_of(keys)
    except InputError as error:
        raise InputError(f"{argument}: {error}") from error


def _rates(case: Case, rates: Any) -> Array:
    if rates is None:
        return case.generators.emission_rate
    named = {"labels": {"cost_quadratic": list(rates)}} if isinstance(rates, Mapping) else {}
    try:  # any finite number for each generator
        given = Scenarios(cost_quadratic=list(rates.values()) if named else rates, **named).aligned(case)
    except InputError as error:
        raise InputError(str(error).replace("cost_quadratic", "rates")) from error
    if len(given) != 1:
        raise InputError(f"rates: expected one row, got {len(given)}")
    is_given = given.marks("cost_quadratic", case.generators) if given.named else True
    return np.where(is_given, given.cost_quadratic[0], case.generators.emission_rate)


def _as_field(solution: Solution, values: Array) -> Any:
    return values if solution.scenarios is not None else values[0]
