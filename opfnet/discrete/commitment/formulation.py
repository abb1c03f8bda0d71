"""The day-ahead and the re-planning model: the blocks of the units, and the balances of a system without a network."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from opfnet.discrete.commitment.instance import Instance
from opfnet.grid.tables import Array
from opfnet.methods.mip.builder import Builder, Mip, Term
from opfnet.methods.mip.commitment import Costs, Horizon, add_units
from opfnet.support.errors import require_number


class Prices(NamedTuple):
    """$ for each MW and period."""

    energy: float = 5000.0  #: of demand that is not met, and of output that nobody takes
    reserve: float = 1000.0


PRICES = Prices()


class Declared(NamedTuple):
    """The schedules that stand unless a unit is re-declared."""

    pg: Array  #: (units, periods)
    reserve: Array  #: (units, periods)
    cost: Array  #: (units,)


def commitment_mip(instance: Instance, demand: Any = None, units: Any = None, *, prices: Prices | None = PRICES) -> Mip:
    """The day-ahead MIP, for another `demand` or only some `units` if given. `prices=None` forbids shortfall."""
    instance = instance if demand is None else instance.with_demand(demand)
    instance = instance if units is None else instance.with_units(units)
    nothing = np.zeros((len(instance.units), instance.periods))
    rows = np.arange(len(nothing))
    return formulate(instance, Declared(nothing, nothing, nothing[:, 0]), rows, len(rows), prices)


def formulate(
    instance: Instance, declared: Declared, candidates: Array, limit: int, prices: Prices | None, offset: float = 0.0
) -> Mip:
    """At most `limit` of the `candidates` are planned anew. The other units are constants."""
    model, units = Builder(), instance.units[candidates]
    free = model.add(
        "free", np.ones((len(units), 1), bool), -declared.cost[candidates, None], len(units) <= limit, 1, True
    )
    x = add_units(model, units, free, Horizon.even(instance.periods), Costs.of(units))
    output = [(units.pg_min[:, None], x.on), (1, x.pieces), (-declared.pg[candidates], free)]
    reserve = [(1, x.reserve), (-declared.reserve[candidates], free)]
    _system(model, instance, declared, output, reserve, prices)
    model.require(np.array([len(units) > limit]), (1, free), upper=limit)
    return model.build(offset + declared.cost.sum())


def require_prices(prices: Any) -> Prices:
    return Prices(
        *(require_number(f"price of {name}", getattr(prices, name, prices), 0, 1e7) for name in Prices._fields)
    )


def _system(
    model: Builder, instance: Instance, declared: Declared, output: list[Term], held: list[Term], prices: Prices | None
) -> None:
    always = np.ones(instance.periods, bool)
    priced, (energy, reserve) = always & (prices is not None), prices or (0, 0)
    renewable = model.add("renewable", always, 0, instance.renewable_min, instance.renewable_max)
    slack = [(1, model.add("shortfall", priced, energy)), (-1, model.add("surplus", priced, energy))]
    rest = instance.demand - declared.pg.sum(axis=0)
    model.require(always, *output, (1, renewable), *slack, lower=rest, upper=rest)
    missing = model.add("reserve_shortfall", priced, reserve)
    model.require(always, *held, (1, missing), lower=instance.reserve - declared.reserve.sum(axis=0), upper=np.inf)
