"""Fit a network to a data set, or to scenarios without labels."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import asdict, fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from opfnet.grid.batch import check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.dataset import Dataset, load_dataset
from opfnet.learn.examples import Rows, labelled, part_size, prepare, stand_ins
from opfnet.learn.inputs import fingerprint
from opfnet.learn.model import Model
from opfnet.learn.neighbours import neighbours
from opfnet.learn.own import require_module
from opfnet.learn.trainer import Material, Trainer, Training
from opfnet.nn.projector import Projector
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_options
from opfnet.support.files import PathLike

LEAST_SCENARIOS = 10
#: A user's network is scored as it is, unless the call asks for these.
AS_IT_IS = {"projection": False, "balance": "none"}


def train(
    data: Dataset | Solution | PathLike | Case,
    scenarios: Scenarios | Callable[[int], Scenarios] | None = None,
    *,
    network: torch.nn.Module | None = None,
    rivals: bool = False,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """Train on `data`: a data set, its file, or the exact solution of your scenarios; or a case, without labels.

    The options are the fields of `Training`: seed, hidden, epochs, and so on.
    scenarios: with a case, what to train on, or a function that draws anew for each epoch from a seed.
    network: your own torch module, which is trained in place. It takes a dict with each quantity of Scenarios, and
        returns one with vm, va, pg and qg, all as tensors (n, width) in the units of Solution.
    rivals: also fit a linear regressor and a built-in network without the projection, for `opfnet.compare` to show.
    checkpoint: a file that is written after each epoch. The same call takes up an interrupted run from it.
    device: "cpu" or "cuda"; by default a GPU if there is one. The model that is returned is on the CPU.
    """
    require_options("train", options, [each.name for each in fields(Training)], inspect.signature(train).parameters)
    settings, where = Training(**(options if network is None else AS_IT_IS | options)), _device(device)
    recipe = asdict(settings)
    if network is not None:
        if "hidden" in options:
            raise InputError("expected hidden= for the built-in network or your own as network=, got both")
        recipe |= {"hidden": [], "network": type(require_module(network)).__name__}
    if isinstance(data, Case):
        material = _without_labels(data, scenarios, settings)
    else:
        data = _data_set(data, scenarios)
        examples = prepare(data.case, partial(labelled, data, part_size(data.case)), len(data), network is not None)
        material = Material(
            examples, True, neighbours(data, examples, settings.seed, progress) if settings.sensitivities else None
        )
    examples = material.examples
    recipe |= {"labels": material.labels, "scenarios": examples.rows.batch.n, "data": getattr(data, "recipe", {})}

    def fit(label: str, module: Any = None, suffix: str = "", **changes: Any) -> Model:
        file = None if checkpoint is None else Path(f"{checkpoint}{suffix}").expanduser()
        with torch.random.fork_rng(devices=[where] if where.type == "cuda" else []):
            torch.manual_seed(settings.seed)
            trainer = Trainer(material, replace(settings, **changes), module, where)
            history, layers = trainer.run(label, file, progress), trainer.finish()
        projector = Projector(examples.case, trainer.projection.buses)
        return Model(examples.case, examples.inputs, examples.outputs, layers, projector, history, recipe)

    model = fit("train", network)
    if rivals:
        model.rivals["linear"] = fit("linear", None, ".linear", hidden=(), projection=False)
        model.rivals["no projection"] = fit("train without projection", None, ".rival", projection=False)
    known = _fingerprints(material, max(len(each.history["training"]) for each in (model, *model.rivals.values())))
    recipe["scenarios"] = recipe["scenarios"] if material.fresh is None else len(known)
    return replace(model, fingerprints=known)


def _data_set(data: Any, scenarios: Any) -> Dataset:
    if scenarios is not None:
        raise InputError("scenarios: expected them only with a case, as in train(case, scenarios); data have their own")
    if isinstance(data, Solution):
        data = Dataset.from_solution(data)
    elif isinstance(data, str | Path):
        data = load_dataset(data)
    if not isinstance(data, Dataset) or len(data) < LEAST_SCENARIOS:
        raise InputError(f"data: expected a data set of at least {LEAST_SCENARIOS} solved scenarios, got {data!r}")
    return data


def _without_labels(case: Case, source: Any, settings: Training) -> Material:
    """A sampler's first draw sets the scales, and the rows that are held out."""
    if source is None:
        raise InputError("expected a data set, or with a case its scenarios: train(case, opfnet.sample(case, 5000))")
    if settings.sensitivities:
        raise InputError("sensitivities: expected a data set to take them from, got a case without labels")
    if not settings.physics:
        raise InputError("physics: expected more than 0, as without labels nothing else keeps the grid's laws")
    if case.controls:
        raise InputError("a model predicts no taps or shifts: expected a case without controls")

    def draw(number: int) -> Scenarios:
        # No seed that a user would type for a test draws the same.
        seed = int(np.random.SeedSequence([settings.seed, number]).generate_state(1)[0])
        return check_scenarios(case, source(seed) if callable(source) else source)

    if len(first := draw(0)) < LEAST_SCENARIOS:
        raise InputError(f"scenarios: expected at least {LEAST_SCENARIOS}, got {len(first)}")
    examples = prepare(case, partial(stand_ins, case, first, settings.seed), len(first), is_primal=True)

    def fresh(epoch: int) -> Rows:
        return examples.rows_of(make_batch(case, draw(epoch + 1)), None)

    return Material(examples, False, fresh=fresh if callable(source) else None)


def _fingerprints(material: Material, epochs: int) -> Array:
    drawn = () if material.fresh is None else map(material.fresh, range(epochs))
    return np.unique(
        np.hstack([fingerprint(material.examples.rows.features), *(fingerprint(each.features) for each in drawn)])
    )


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and not (str(name).partition(":")[0] == "cuda" and torch.cuda.is_available()):
        raise InputError(f"device: expected 'cpu', or 'cuda' where torch finds a GPU, got {name!r}")
    return torch.device(name)
