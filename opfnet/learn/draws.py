"""The random scenarios of `generate`, in blocks that can each be drawn on their own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from opfnet.grid.case import Case
from opfnet.grid.sampling import Sampler
from opfnet.grid.scenarios import Scenarios

SAMPLING = tuple(each.name for each in fields(Sampler))  #: the options that say how to draw
OPTIONAL = ("branches", "generators", "costs", "limits", "ratings")  #: a recipe names these only where they are used


@dataclass(frozen=True)
class Draws:
    seed: int
    split: str  #: "train" or "test"
    size: int  #: scenarios in a block
    sampler: Sampler

    @property
    def recipe(self) -> dict[str, Any]:
        options = {name: value for name, value in asdict(self.sampler).items() if value or name not in OPTIONAL}
        return {"seed": self.seed, "split": self.split, "block": self.size, **options}

    def block(self, case: Case, number: int) -> Scenarios:
        # numpy seeds from a list of 32-bit words. The test list is longer than four and ends in 0, as no other does.
        words = {
            "train": np.random.SeedSequence([self.seed, number, 1]),
            "test": np.random.SeedSequence(self.seed, spawn_key=(number, 0)),
        }
        return self.sampler.draw(case, self.size, np.random.default_rng(words[self.split]))


def first_draws(case: Case, recipe: Mapping[str, Any]) -> Iterator[Scenarios]:
    """The first n draws of a data set of n solved scenarios, if `generate` made it."""
    if recipe.keys() >= {"n", "seed", "block", *SAMPLING} - {*OPTIONAL}:
        sampler = Sampler(**{name: recipe[name] for name in SAMPLING if name in recipe})
        draws = Draws(recipe["seed"], recipe.get("split", "train"), recipe["block"], sampler)
        for number, first in enumerate(range(0, recipe["n"], draws.size)):
            yield draws.block(case, number)[: recipe["n"] - first]
