"""Random scenarios around a case's nominal demand."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.support.errors import InputError, require_choice, require_count, require_number, require_options

MAX_VALUES = 1_000_000_000  #: scenarios times buses in one call; 16 GB of demands


@dataclass(frozen=True, kw_only=True)
class Sampler:
    """Each load is multiplied by a factor of its own, and by one that all loads of the scenario share."""

    p: float = 0.4  #: spread of each load's factor for MW: the half-width if uniform, the deviation if normal
    q: float | None = 0.15  #: the same for MVAr; None uses the factor for MW, which keeps the power factor
    distribution: str = "uniform"  #: or "normal"
    common: float = 0.0  #: half-width of the shared, uniform factor
    branch_outages: float = 0.0  #: share of scenarios that lose one branch
    generator_outages: float = 0.0  #: share of scenarios that lose one generator

    def __post_init__(self) -> None:
        choice = require_choice("distribution", self.distribution, ("uniform", "normal"))
        object.__setattr__(self, "distribution", choice)
        for name in ("p", "q", "common", "branch_outages", "generator_outages"):
            if name != "q" or self.q is not None:
                object.__setattr__(self, name, require_number(f"{name} (a fraction)", getattr(self, name), 0, 1))

    def draw(self, case: Case, n: int, random: np.random.Generator) -> Scenarios:
        # A stream for each quantity makes a shorter sample the start of a longer one.
        for_p, for_q, for_common, for_branches, for_generators = random.spawn(5)
        shared = for_common.uniform(1 - self.common, 1 + self.common, (n, 1))
        p_factor = shared * self._factors(for_p, self.p, (n, case.n_bus))
        q_factor = p_factor if self.q is None else shared * self._factors(for_q, self.q, (n, case.n_bus))
        return Scenarios(
            pd=case.pd * p_factor,
            qd=case.qd * q_factor,
            branch_on=_lose_one(for_branches, case.branches.in_service, self.branch_outages, n),
            generator_on=_lose_one(for_generators, case.generators.in_service, self.generator_outages, n),
        )

    def _factors(self, random: np.random.Generator, spread: float, shape: tuple[int, int]) -> Array:
        if self.distribution == "normal":
            return random.normal(1, spread, shape)
        return random.uniform(1 - spread, 1 + spread, shape)


def _lose_one(random: np.random.Generator, in_service: Array, share: float, n: int) -> Array | None:
    candidates = np.flatnonzero(in_service)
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

    The options are the fields of `Sampler`: p, q, distribution, common, branch_outages and generator_outages.
    """
    require_options("sample", options, [each.name for each in fields(Sampler)], ("n", "seed"))
    n = require_count("n", n, 1, MAX_VALUES // require_case(case).n_bus)
    return Sampler(**options).draw(case, n, np.random.default_rng(require_count("seed", seed, 0)))
