"""How the studies label their results: with the case's own ids and names, and in the units of its objective."""

from __future__ import annotations

from typing import Any, NamedTuple

import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.tables import Array, Table
from opfnet.results.frames import descriptions


def labelled(table: Table, columns: dict[str, Any], rows: Array | slice = slice(None)) -> pd.DataFrame:
    """`columns` for `rows` of the table under their ids, after whatever names, areas and fuels the case has."""
    known = {name: values[rows] for name, values in descriptions(table).items()}
    return pd.DataFrame(known | columns, index=pd.Index(table.id[rows], name=table.noun))


class Units(NamedTuple):
    rate: str  #: of the objective in one period
    total: str  #: of its sum over time
    price: str  #: of its growth with demand
    price_word: str

    @property
    def price_label(self) -> str:
        return f"{self.price_word}, {self.price}"


def units_of(case: Case) -> Units:
    """With the least losses as the objective, the cost is the power generated, and a price what one more MW needs."""
    if case.objective == "losses":
        return Units(case.cost_unit, "MWh", "MW/MW", "marginal supply")
    return Units(case.cost_unit, "$", "$/MWh", "price")
