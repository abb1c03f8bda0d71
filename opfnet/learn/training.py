"""Fit a surrogate to a data set."""

from __future__ import annotations

import hashlib
import inspect
import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from opfnet.grid.tables import Array
from opfnet.learn.checkpoint import Progress
from opfnet.learn.dataset import Dataset, load_dataset
from opfnet.learn.encoding import fingerprint
from opfnet.learn.examples import Examples, Rows, prepare
from opfnet.learn.layers import Layers
from opfnet.learn.loss import Loss
from opfnet.learn.model import Model
from opfnet.learn.network import Surrogate
from opfnet.nn.projection import Projection
from opfnet.nn.projector import Projector
from opfnet.results.solution import Solution
from opfnet.support.errors import InputError, require_count, require_number, require_options
from opfnet.support.files import PathLike
from opfnet.support.parallel import progress_bar

LEAST_SCENARIOS = 10
DEFAULT_STEPS = 2500
AT_A_TIME = 2048  #: rows of a pass that needs no gradient


@dataclass(frozen=True, kw_only=True)
class Training:
    """The options of `train`."""

    seed: int = 0
    hidden: Sequence[int] = (256, 256, 256)  #: widths of the hidden layers; none gives a linear regressor
    epochs: int | None = None  #: by default as many as make 2,500 steps, from 5 to 200
    batch_size: int = 128
    learning_rate: float = 5e-3  #: at its peak; it falls to zero along a cosine
    weight_decay: float = 0.3
    physics: float = 0.1  #: weight of the power imbalance in the loss
    validation: float = 0.05  #: share of the data that is held out
    patience: int = 30  #: epochs without a better validation loss after which to stop
    projection: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise InputError(f"hidden: expected the widths of the layers, such as (256, 256), got {self.hidden!r}")
        checked: dict[str, Any] = {"hidden": [require_count("hidden", width, 1, 16_384) for width in self.hidden]}
        for name, least in (("seed", 0), ("batch_size", 1), ("patience", 1), ("epochs", 0)):
            if name != "epochs" or self.epochs is not None:
                checked[name] = require_count(name, getattr(self, name), least, 2**62)
        for name, most in (("learning_rate", 1), ("weight_decay", 100), ("physics", 1e6), ("validation", 0.5)):
            checked[name] = require_number(name, getattr(self, name), 0, most)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


def train(
    data: Dataset | Solution | PathLike,
    *,
    rivals: bool = False,
    checkpoint: PathLike | None = None,
    device: str | None = None,
    progress: bool | None = None,
    **options: Any,
) -> Model:
    """Train a network on a data set, its file, or the exact solution of your own scenarios.

    The options are the fields of `Training`: seed, hidden, epochs, and so on.
    rivals: also fit a linear regressor and a network without the projection, for `opfnet.compare` to show.
    checkpoint: a file that is written after each epoch. The same call takes up an interrupted run from it.
    device: "cpu" or "cuda"; by default a GPU if there is one. The model that is returned is on the CPU.
    """
    require_options("train", options, [each.name for each in fields(Training)], inspect.signature(train).parameters)
    settings, where = Training(**options), _device(device)
    if isinstance(data, Solution):
        data = Dataset.from_solution(data)
    elif isinstance(data, str | Path):
        data = load_dataset(data)
    if not isinstance(data, Dataset) or len(data) < LEAST_SCENARIOS:
        raise InputError(f"data: expected a data set of at least {LEAST_SCENARIOS} solved scenarios, got {data!r}")
    examples = prepare(data)
    recipe = asdict(settings) | {"scenarios": len(data), "data": data.recipe}

    def fit(label: str, suffix: str = "", **changes: Any) -> Model:
        file = None if checkpoint is None else Path(f"{checkpoint}{suffix}").expanduser()
        trainer = _Trainer(examples, Training(**asdict(settings) | changes), where)
        history = trainer.run(label, file, progress)
        layers = Layers({key: weights.numpy(force=True) for key, weights in trainer.network.state_dict().items()})
        projector = Projector(data.case, trainer.network.projection.buses)
        return Model(data.case, examples.inputs, examples.outputs, layers, projector, history, recipe)

    model = replace(fit("train"), fingerprints=np.unique(fingerprint(examples.rows.features)))
    if rivals:
        model.rivals["linear"] = fit("linear", hidden=(), projection=False)
        model.rivals["no projection"] = fit("train without projection", ".rival", projection=False)
    return model


def _device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name != "cpu" and not (str(name).partition(":")[0] == "cuda" and torch.cuda.is_available()):
        raise InputError(f"device: expected 'cpu', or 'cuda' where torch finds a GPU, got {name!r}")
    return torch.device(name)


class _Trainer:
    def __init__(self, examples: Examples, settings: Training, device: torch.device) -> None:
        self.examples, self.settings = examples, settings
        rows = examples.rows
        order = np.random.default_rng([settings.seed]).permutation(len(rows.features))
        self.held_out, self.seen = np.split(order, [max(round(settings.validation * len(order)), 1)])
        projection = examples.projection if settings.projection else Projection(examples.case, np.arange(0))
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.network = Surrogate(rows.features.shape[1], settings.hidden, examples.outputs, projection)
            self.loss = Loss(examples, self.network, settings.physics)
        self.both = nn.ModuleDict({"network": self.network, "loss": self.loss}).to(device)
        self.device = device
        self.steps_per_epoch = math.ceil(len(self.seen) / settings.batch_size)
        default = int(np.clip(round(DEFAULT_STEPS / self.steps_per_epoch), 5, 200))
        self.epochs = 0 if not settings.hidden else default if settings.epochs is None else settings.epochs

    def run(self, label: str, checkpoint: Path | None, progress: bool | None) -> dict[str, list[float]]:
        """Gradient descent for the hidden layers, and then least squares for the head. Return the losses by epoch."""
        settings = self.settings
        for head in (self.network.head, self.loss.second_head):
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)
        optimiser = torch.optim.AdamW(
            self.both.parameters(), betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        rows = self.examples.rows
        features, targets = (hashlib.sha256(values.data).hexdigest() for values in (rows.features, rows.targets))
        identity = {"identity": json.dumps([asdict(settings), features]), "targets": targets}
        state = Progress(self.both, optimiser, checkpoint if self.epochs else None, identity)
        with progress_bar(label, self.epochs, progress if self.epochs else False, " epochs") as advance:
            advance(state.epoch)
            while state.epoch < self.epochs and state.epochs_since_best < settings.patience:
                state.end_epoch(self._epoch(optimiser, state.epoch), self._validate())
                advance(1)
        self.both.load_state_dict(state.best)
        self._finish()
        return state.history

    def _rows(self, chosen: Array) -> Rows:
        rows = Rows(*(values[chosen] for values in self.examples.rows))
        return rows if self.settings.projection else rows._replace(void=rows.void[:, :0])

    @torch.enable_grad()
    def _epoch(self, optimiser: torch.optim.Optimizer, epoch: int) -> float:
        order = np.random.default_rng([self.settings.seed, epoch + 1]).permutation(self.seen)
        total = 0.0
        for step, chosen in enumerate(np.array_split(order, self.steps_per_epoch), epoch * self.steps_per_epoch + 1):
            done = step / (self.epochs * self.steps_per_epoch + 1)
            rate = self.settings.learning_rate * min(done / 0.03, (1 + math.cos(math.pi * done)) / 2)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss = self.loss(self.network, self._rows(chosen))
            loss.backward()
            optimiser.step()
            total += loss.item() * len(chosen)
        return total / len(order)

    @torch.no_grad()
    def _validate(self) -> float:
        total = sum(
            self.loss(self.network, self._rows(chosen)).item() * len(chosen) for chosen in _parts(self.held_out)
        )
        return total / len(self.held_out)

    @torch.no_grad()
    def _finish(self) -> None:
        """Round the hidden layers to half precision, and give them their best head by ridge regression.

        Least squares is right in every linear function of the outputs at once, so the head gets the differences across
        branches as well as the second head did. The held-out rows choose the ridge.
        """
        for weights in self.network.layers.parameters():
            weights.copy_(weights.half())
        (gram, moment), (held_gram, held_moment) = self._products(self.seen), self._products(self.held_out)
        ridge = torch.eye(len(gram), dtype=gram.dtype) * len(self.seen)
        ridge[-1, -1] = 0
        heads = [torch.linalg.solve(gram + 10.0**power * ridge, moment) for power in range(-8, 1)]
        best = min(heads, key=lambda head: float((head * (held_gram @ head - 2 * held_moment)).sum()))
        self.network.head.weight.copy_(best[:-1].T)
        self.network.head.bias.copy_(best[-1])

    def _products(self, chosen: Array) -> tuple[torch.Tensor, torch.Tensor]:
        """XᵀX and XᵀY, where X is what the head sees and a column of ones."""
        gram = moment = torch.zeros((), dtype=torch.float64)
        for part in _parts(chosen):
            rows = self._rows(part)
            features = self.network.features(torch.from_numpy(rows.features).to(self.device)).cpu()
            features = nn.functional.pad(features.double(), (0, 1), value=1.0)
            gram, moment = gram + features.T @ features, moment + features.T @ torch.from_numpy(rows.targets).double()
        return gram, moment


def _parts(chosen: Array) -> list[Array]:
    return np.array_split(chosen, math.ceil(len(chosen) / AT_A_TIME))
