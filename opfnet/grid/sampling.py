"""Random scenarios around a case's own demand, costs and limits."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.grid.tables import Array, Table
from opfnet.support.errors import InputError, require_choice, require_count, require_number, require_options

MAX_VALUES = 1_000_000_000  #: scenarios times buses in one call; 16 GB of demands
OUTAGES = {"branch_outages": "branches", "generator_outages": "generators"}  #: each share, and its list


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Each load is multiplied by a factor of its own, and by one that all loads of the scenario share."""

    p: float = 0.4  #: spread of each load's factor for MW: the half-width if uniform, the deviation if normal
    q: float | None = 0.15  #: the same for MVAr; None uses the factor for MW, which keeps the power factor
    distribution: str = "uniform"  #: or "normal"
    common: float = 0.0  #: half-width of the shared, uniform factor
    branch_outages: float | None = None  #: share of scenarios that lose one branch: none, or all if `branches` is given
    generator_outages: float | None = None  #: the same for generators
    branches: Any = None  #: ids or names of those that may be lost; by default all that are in service
    generators: Any = None
    costs: float = 0.0  #: half-width of each unit's factor on its linear and quadratic cost
    limits: float = 0.0  #: half-width of each unit's factor on pg_max, and of another on its reactive range
    ratings: float = 0.0  #: half-width of each branch's factor on its rating

    def __post_init__(self) -> None:
        choice = require_choice("distribution", self.distribution, ("uniform", "normal"))
        object.__setattr__(self, "distribution", choice)
        for share, table in OUTAGES.items():
            given, is_listed = getattr(self, share), getattr(self, table) is not None
            if np.iterable(given) and not isinstance(given, str):
                raise InputError(f"{share}: expected a share of the scenarios, got a list, which belongs in {table}=")
            if is_listed and given == 0:
                raise InputError(f"{share}: expected a share above 0, as {table} are given to draw from")
            object.__setattr__(self, share, float(is_listed) if given is None else given)
        for name in ("p", "q", "common", *OUTAGES, "costs", "limits", "ratings"):
            if name != "q" or self.q is not None:
                object.__setattr__(self, name, require_number(f"{name} (a fraction)", getattr(self, name), 0, 1))

    def for_case(self, case: Case) -> Sampler:
        """With its lists as ids in the case's order. It refuses what cannot be drawn for this case."""
        units = case.generators
        if self.costs and (case.objective == "losses" or not case.has_costs):
            raise InputError(f"costs: expected a case with costs to vary, but {case.name} minimises none")
        if self.costs and (curved := units.is_piecewise & units.in_service).any():
            raise InputError(
                f"costs: generator {units.called(curved)[0]} has a piecewise cost, which a scenario can replace but "
                "not scale. Give Scenarios(cost_linear=...) to opfnet.solve, and that to Dataset.from_solution"
            )
        if self.ratings and not np.isfinite(nominal(case, "rating")).any():
            raise InputError(f"ratings: expected a case with ratings to vary, but {case.name} has none")
        lists: dict[str, Any] = {}
        for name in OUTAGES.values():
            if (listed := getattr(self, name)) is not None:
                lists[name] = _ids(name, getattr(case, name), listed)
        return replace(self, **lists)

    def draw(self, case: Case, n: int, random: np.random.Generator) -> Scenarios:
        # A stream for each quantity makes a shorter sample the start of a longer one.
        for_p, for_q, for_common, for_branches, for_generators, *for_others = random.spawn(9)
        shared = for_common.uniform(1 - self.common, 1 + self.common, (n, 1))
        p_factor = shared * self._factors(for_p, self.p, (n, case.n_bus))
        q_factor = p_factor if self.q is None else shared * self._factors(for_q, self.q, (n, case.n_bus))
        return Scenarios(
            pd=case.pd * p_factor,
            qd=case.qd * q_factor,
            branch_on=_lose_one(for_branches, case.branches, self.branches, self.branch_outages, n),
            generator_on=_lose_one(for_generators, case.generators, self.generators, self.generator_outages, n),
            **self._costs_and_limits(case, n, *for_others),
        )

    def _costs_and_limits(self, case: Case, n: int, *streams: np.random.Generator) -> dict[str, Any]:
        units, (for_costs, for_pg, for_qg, for_ratings) = case.generators, streams
        running, varied = units.in_service & case.buses.in_service[units.bus], {}

        def scale(random: np.random.Generator, spread: float, where: Array, *names: str) -> None:
            factor = np.where(where, random.uniform(1 - spread, 1 + spread, (n, len(where))), 1)
            varied.update({name: nominal(case, name) * factor for name in names})

        if self.costs:
            scale(for_costs, self.costs, running, "cost_linear", *["cost_quadratic"] * int(units.cost[:, 2].any()))
        if self.limits:
            scale(for_pg, self.limits, running & (units.pg_min < units.pg_max), "pg_max")
            scale(for_qg, self.limits, running & (units.qg_min < units.qg_max), "qg_min", "qg_max")
            varied["pg_max"] = np.where(running, np.maximum(varied["pg_max"], units.pg_min), units.pg_max)
        if self.ratings:
            scale(for_ratings, self.ratings, case.branches.in_service, "rating")
        return varied

    def _factors(self, random: np.random.Generator, spread: float, shape: tuple[int, int]) -> Array:
        if self.distribution == "normal":
            return random.normal(1, spread, shape)
        return random.uniform(1 - spread, 1 + spread, shape)


def _ids(name: str, table: Table, listed: Any) -> list[Any]:
    in_service = table.columns()["in_service"]
    if isinstance(listed, str) and listed.strip().lower() == "all":
        return table.id[in_service].tolist()
    try:
        rows = np.unique(table.rows_of(listed))
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    if not len(rows):
        raise InputError(f"{name}: expected at least one id or name to draw outages from, got none")
    if len(idle := rows[~in_service[rows]]):
        raise InputError(f"{name}: expected only those in service, got {table.noun} {table.called(idle)[0]}")
    return table.id[rows].tolist()


def _lose_one(random: np.random.Generator, table: Table, ids: Any, share: float | None, n: int) -> Array | None:
    in_service = table.columns()["in_service"]
    candidates = np.flatnonzero(in_service) if ids is None else table.rows_of(ids)
    if not share or not len(candidates):
        return None
    whether, which = random.random((n, 2)).T
    on = np.tile(in_service, (n, 1))
    on[np.arange(n), candidates[(which * len(candidates)).astype(int)]] = whether >= share
    return on


def require_case(case: object) -> Case:
    if not isinstance(case, Case):
        raise InputError(f"case: expected a Case from opfnet.load_case, got {type(case).__name__}")
    return case


def sample(case: Case, n: int, *, seed: int = 0, **options: Any) -> Scenarios:
    """Draw `n` scenarios: by default each load times its own U(1-p, 1+p) for MW and U(1-q, 1+q) for MVAr.

    The options are the fields of `Sampler`: p, q, distribution and common for the loads; costs, limits and ratings;
    branch_outages and generator_outages, drawn from the lists branches and generators.
    """
    require_options("sample", options, [each.name for each in fields(Sampler)], ("n", "seed"))
    n = require_count("n", n, 1, MAX_VALUES // require_case(case).n_bus)
    return Sampler(**options).for_case(case).draw(case, n, np.random.default_rng(require_count("seed", seed, 0)))
