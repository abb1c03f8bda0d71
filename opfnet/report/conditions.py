"""What a reader needs to repeat a comparison: how its scenarios were drawn, and what the model was trained on."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios, nominal
from opfnet.report.document import figure

WORDS = {
    "pd": "active demand",
    "qd": "reactive demand",
    "pg_min": "units' least output",
    "pg_max": "units' most output",
    "qg_min": "units' least reactive output",
    "qg_max": "units' most reactive output",
    "cost_linear": "linear costs",
    "cost_quadratic": "quadratic costs",
    "rating": "ratings",
    "vm_min": "lowest voltages",
    "vm_max": "highest voltages",
    "interface_min": "interfaces' lower limits",
    "interface_max": "interfaces' upper limits",
    "branch_on": "branches",
    "generator_on": "generators",
}
SPREADS = {"common": "all loads together", "costs": "costs", "limits": "units' limits", "ratings": "ratings"}
CORRECTED = {"outages": "those with an outage", "all": "all", "none": "none"}


def measured(case: Case, scenarios: Scenarios) -> dict[str, str]:
    """What aligned scenarios vary, and by how much. It needs no word of where they came from."""
    found = {}
    for name, values in scenarios.given().items():
        own, word = nominal(case, name), WORDS.get(name, name)
        if name.endswith("_on"):
            switched = values != own
            count = switched.sum(axis=1)
            found[word] = (
                f"{switched.any(axis=0).sum():,} are switched, in {(count > 0).mean():.0%} of the scenarios "
                f"and at most {count.max()} at a time"
            )
        elif (usable := np.isfinite(own) & (own != 0) & np.isfinite(values).all(axis=0)).any():
            factors = values[:, usable] / own[usable]
            found[word] = f"{factors.min():.2f} to {factors.max():.2f} times the case's"
            if name == "pd":
                found[word] += ", and {} to {} MW in all".format(*map(figure, np.quantile(values.sum(axis=1), [0, 1])))
        else:
            found[word] = "values of their own"
    return found


def drawn_by(recipe: Mapping[str, Any]) -> str:
    """A data set's recipe in words."""
    part = f" Part {recipe['part']}." if "part" in recipe else ""
    if not recipe.keys() >= {"p", "q", "distribution", "seed"}:
        rest = _listed({name: value for name, value in recipe.items() if name != "part"})
        return (f"{rest}." if rest else "The user's own scenarios.") + part
    spread = "±{:.3g}%" if recipe["distribution"] == "uniform" else "a deviation of {:.3g}%"
    mvar = "at a constant power factor" if recipe["q"] is None else f"and {spread.format(100 * recipe['q'])} in MVAr"
    parts = [f"Each load {recipe['distribution']}, by {spread.format(100 * recipe['p'])} in MW {mvar}"]
    parts += [f"{word} by ±{100 * recipe[name]:.3g}%" for name, word in SPREADS.items() if recipe.get(name)]
    for noun, table in (("branch", "branches"), ("generator", "generators")):
        if share := recipe.get(f"{noun}_outages"):
            among = f" of {len(recipe[table]):,} listed" if table in recipe else ""
            parts.append(f"one {noun}{among} out in {100 * share:.3g}% of the draws")
    return f'{"; ".join(parts)}. Seed {recipe["seed"]} of the stream "{recipe.get("split", "train")}".{part}'


def trained_by(recipe: Mapping[str, Any]) -> dict[str, str]:
    """A model's recipe in words."""
    size = f"{recipe['scenarios']:,} scenarios" if "scenarios" in recipe else "Scenarios"
    size += "" if recipe.get("labels", True) else ", without labels"
    options = {name: value for name, value in recipe.items() if name not in ("data", "scenarios", "balance", "labels")}
    terms = {"Training data": f"{size}. {drawn_by(recipe.get('data', {}))}", "Training": f"{_listed(options)}."}
    if "balance" in recipe:
        which = CORRECTED.get(recipe["balance"], recipe["balance"])
        terms["Correction"] = f"Predictions that a power flow corrects: {which}."
    return terms


def by_novelty(novelty: pd.Series, details: pd.DataFrame, positions: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Each method's errors in bands of the distance from the training data, at whose edge that is 1."""
    bands = pd.cut(
        novelty.to_numpy(), [-np.inf, 1, 1.5, 3, np.inf], labels=["up to 1", "1 to 1.5", "1.5 to 3", "above 3"]
    )
    scores = pd.concat({label: details.loc[label].assign(novelty=bands[rows]) for label, rows in positions.items()})
    return (
        scores.groupby([scores.index.get_level_values(0).rename("method"), "novelty"], observed=True)
        .agg(
            scenarios=("cost_error", "size"),
            cost_error_median=("cost_error", "median"),
            cost_error_worst=("cost_error", "max"),
            violation_median=("violation", "median"),
            violation_worst=("violation", "max"),
        )
        .loc[list(positions)]
    )


def _listed(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in options.items() if value is not None)
