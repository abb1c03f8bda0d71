"""What displays and plots share: how they call a case's rows and units, and how much they look at."""

from __future__ import annotations

from opfnet.grid.case import Case

LOST = 1e-4  #: MW; less is the solver's tolerance
CELLS = 500_000  #: scenarios times columns that are looked at in one go


def cost_label(case: Case) -> str:
    """Where losses are minimised, the objective is all that the units generate."""
    return "MW generated" if case.objective == "losses" else case.cost_unit


def price_unit(case: Case, of: str = "MW") -> str:
    """The unit of a price for each MW or MVAr."""
    return f"{case.cost_unit} per {of}" if case.objective == "losses" else f"$/{of}h"
