"""One run of gradient descent, and the least-squares head that follows it."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from opfnet.grid.tables import Array
from opfnet.learn.balancing import BALANCE
from opfnet.learn.checkpoint import Progress
from opfnet.learn.examples import Examples, Rows
from opfnet.learn.layers import Layers
from opfnet.learn.learners import NARROW, Differences, LowRank, OfUser, Whole, in_parts
from opfnet.learn.loss import Labelled, Unlabelled
from opfnet.learn.neighbours import NEAR
from opfnet.learn.network import Surrogate
from opfnet.learn.own import Own, arrays_of
from opfnet.learn.regression import regress, with_intercept
from opfnet.learn.watching import watching
from opfnet.nn.projection import Projection
from opfnet.support.errors import InputError, require_choice, require_count, require_number

DEFAULT_STEPS = 2500
LARGE = 1_000_000  #: inputs times outputs, from which the built-in network learns in a small basis


@dataclass(frozen=True, kw_only=True)
class Training:
    """The options of `train`."""

    seed: int = 0
    hidden: Sequence[int] = (256, 256, 256)  #: widths of the hidden layers; none gives a linear regressor
    epochs: int | None = None  #: by default as many as make 2,500 steps, from 5 to 200; twice that with sensitivities
    batch_size: int = 128
    learning_rate: float = 5e-3  #: at its peak; it falls to zero along a cosine
    weight_decay: float = 0.3
    physics: float = 0.1  #: weight of the power imbalance in the loss; without labels, of all violations
    validation: float = 0.05  #: share of the data that is held out
    patience: int | None = None  #: epochs without a better validation loss that end it; by default a third, or 30
    projection: bool = True
    sensitivities: bool = False  #: also learn how each optimum moves with the demand
    balance: str = "outages"  #: which predictions get power-flow steps: those with "outages", "all" or "none"

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, Sequence):
            raise InputError(f"hidden: expected the widths of the layers, such as (256, 256), got {self.hidden!r}")
        checked: dict[str, Any] = {"hidden": [require_count("hidden", width, 1, 16_384) for width in self.hidden]}
        for name, least in (("seed", 0), ("batch_size", 1), ("patience", 1), ("epochs", 0)):
            if name not in ("epochs", "patience") or getattr(self, name) is not None:
                checked[name] = require_count(name, getattr(self, name), least, 2**62)
        for name, most in (("learning_rate", 1), ("weight_decay", 100), ("physics", 1e6), ("validation", 0.5)):
            checked[name] = require_number(name, getattr(self, name), 0, most)
        for name in ("projection", "sensitivities"):
            if not isinstance(value := getattr(self, name), int | np.bool_) or value not in (0, 1):
                raise InputError(f"{name}: expected True or False, got {value!r:.60}")
            checked[name] = bool(value)
        checked["balance"] = require_choice("balance", self.balance, BALANCE)
        for name, value in checked.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, eq=False)
class Material:
    """What there is to learn from."""

    examples: Examples
    labels: bool
    near: Rows | None = None  #: the same number of neighbours for each row
    fresh: Callable[[int], Rows] | None = None  #: other rows for each epoch


class Trainer:
    """It draws from torch's random numbers, which the caller seeds."""

    def __init__(self, material: Material, settings: Training, module: nn.Module | None, device: torch.device) -> None:
        examples, labels = material.examples, material.labels
        self.material, self.settings, rows = material, settings, examples.rows
        order = np.random.default_rng([settings.seed]).permutation(rows.batch.n)
        self.held_out, self.seen = np.split(order, [max(round(settings.validation * len(order)), 1)])
        self.projection = examples.projection if settings.projection else Projection(examples.case, np.arange(0))
        self.steps_per_epoch = math.ceil(len(self.seen) / settings.batch_size)
        default = int(np.clip(round(DEFAULT_STEPS / self.steps_per_epoch), 5, 200)) * (1 + settings.sensitivities)
        is_regression = labels and module is None and not settings.hidden
        self.epochs = 0 if is_regression else default if settings.epochs is None else settings.epochs

        differences, n_input, n_output = Differences(examples), rows.features.shape[1], rows.targets.shape[1]
        if module is not None:
            self.learner: Any = OfUser(Own(examples.case, examples.outputs, module), differences)
        elif not labels or (self.epochs and n_input > NARROW and n_input * n_output > LARGE):
            self.learner = LowRank(examples, settings.hidden, differences, (self.seen, self.held_out), labels)
        else:
            self.learner = Whole(Surrogate(n_input, settings.hidden, n_output), differences)
        parts = examples, self.projection, settings.physics
        self.loss = Labelled(*parts, differences) if labels else Unlabelled(*parts)
        self.rows, self.near = self._ready(rows), material.near and self._ready(material.near)
        self.learner.to(device)

    def _ready(self, rows: Rows) -> Rows:
        rows = rows if self.settings.projection else rows._replace(void=rows.void[:, :0])
        return self.learner.coded(rows) if self.material.labels else rows._replace(targets=rows.targets[:, :0])

    def run(self, label: str, checkpoint: Path | None, progress: bool | None) -> dict[str, list[float]]:
        """Return the losses by epoch, and leave the learner with its best weights."""
        settings, learner, rows = self.settings, self.learner, self.material.examples.rows
        self._validate(self.held_out[:2])  # a lazy module gets its weights, and a wrong one is refused at once
        optimiser = torch.optim.AdamW(
            learner.parameters(), betas=(0.9, 0.99), weight_decay=settings.weight_decay, fused=True
        )
        features, targets = (hashlib.sha256(values.data).hexdigest() for values in (rows.features, rows.targets))
        shapes = {key: values.shape for key, values in arrays_of(learner.state_dict()).items()}
        identity = {"identity": json.dumps([asdict(settings), features, shapes]), "targets": targets}
        state = Progress(learner, optimiser, checkpoint if self.epochs else None, identity)
        with watching(label, self.epochs, progress if self.epochs else False, state.history) as advance:
            while state.epoch < self.epochs and state.epochs_since_best < (
                settings.patience or max(self.epochs // 3, 30)
            ):
                state.end_epoch(self._epoch(optimiser, state.epoch), self._validate(self.held_out))
                advance()
        learner.load_state_dict(state.best)
        return state.history

    @torch.enable_grad()
    def _epoch(self, optimiser: torch.optim.Optimizer, epoch: int) -> float:
        """Its random numbers depend on its number alone, so an interrupted run goes on as it would have."""
        random, rows, seen, total = np.random.default_rng([self.settings.seed, epoch + 1]), self.rows, self.seen, 0.0
        if self.material.fresh is not None:
            rows = self._ready(self.material.fresh(epoch))
            seen = np.arange(rows.batch.n)
        batches = np.array_split(random.permutation(seen), min(self.steps_per_epoch, len(seen)))
        torch.manual_seed(random.integers(2**62))
        self.learner.train()
        for step, chosen in enumerate(batches, epoch * self.steps_per_epoch + 1):
            done = step / (self.epochs * self.steps_per_epoch + 1)
            rate = self.settings.learning_rate * min(done / 0.03, (1 + math.cos(math.pi * done)) / 2)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.zero_grad()
            loss = self.loss(
                self.learner, rows.take(chosen), self._near(chosen, random.integers(2**31, size=len(chosen)))
            )
            loss.backward()
            optimiser.step()
            total += loss.item() * len(chosen)
        return total / len(seen)

    def _near(self, chosen: Array, which: Array | int) -> Rows | None:
        return self.near and self.near.take(chosen * self._n_near + which % self._n_near)

    @property
    def _n_near(self) -> int:
        return 0 if self.near is None else self.near.batch.n // self.rows.batch.n

    @torch.no_grad()
    def _validate(self, held_out: Array) -> float:
        self.learner.eval()
        parts = np.array_split(held_out, math.ceil(len(held_out) / max(self.settings.batch_size, 32)))
        losses = (self.loss(self.learner, self.rows.take(part)).item() for part in parts)
        return float(np.average(list(losses), weights=list(map(len, parts))))

    @torch.no_grad()
    def finish(self) -> Layers | Own:
        """With labels, the built-in network gets its best head by ridge regression.

        Least squares is right in every linear function of the outputs at once, so the head gets the differences across
        branches as well as the hidden layers allow.
        """
        if isinstance(self.learner, OfUser):
            return self.learner.own.cpu().eval()
        network = self.learner.cpu().finish()
        if self.material.labels:
            pairs = self._pairs(network, self.seen), self._pairs(network, self.held_out)
            weight, bias = regress(*pairs, self.material.examples.inputs.totals)
            network.head.load_state_dict({"weight": weight, "bias": bias})
        return Layers(arrays_of(network.state_dict()))

    def _pairs(self, network: Surrogate, chosen: Array) -> Iterator[tuple[Tensor, Tensor]]:
        """What the head sees and what it should give, and then the slopes of both towards each neighbour."""

        def pair(rows: Rows) -> tuple[Tensor, Tensor]:
            return with_intercept(network.features(torch.from_numpy(rows.features))), torch.from_numpy(rows.targets)

        for part in in_parts(chosen):
            rows = self.rows.take(part)
            features, targets = pair(rows)
            yield features, targets
            errors = self._errors(rows) if self._n_near else None
            for which in range(self._n_near):
                near: Any = self._near(part, which)
                # A slope between two close limits can be huge. Those that gradient descent missed most count less.
                missed = (self._errors(near) - errors).norm(dim=1, keepdim=True) + 1e-9
                per_step = (missed.median() / missed).clamp(max=1) / (NEAR * math.sqrt(self._n_near))
                near_features, near_targets = pair(near)
                yield (near_features - features) * per_step, (near_targets - targets) * per_step

    def _errors(self, rows: Any) -> Any:
        return torch.cat(self.learner(rows)[0], dim=1)
