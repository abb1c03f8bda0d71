"""A trained surrogate with its case, and its file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.balancing import BALANCE, balance, rows_to_balance
from opfnet.learn.draws import first_draws
from opfnet.learn.encoding import Decoder, Outputs
from opfnet.learn.inputs import STATISTICS, UNLIKE, Inputs, fingerprint
from opfnet.learn.layers import Layers
from opfnet.nn.projector import Projector
from opfnet.support.compiling import cached
from opfnet.support.drawing import Displayed
from opfnet.support.errors import InputError, require_choice
from opfnet.support.files import PathLike
from opfnet.support.stored import ArrayFormat, flattened, grouped

if TYPE_CHECKING:
    from opfnet.learn.own import Own
    from opfnet.nn.projection import Projection

MODEL = ArrayFormat("model", 3)
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
    """Predicts the optimum of a scenario of `case`: voltages, dispatch and duals. Give it to `opfnet.solve`."""

    case: Case
    inputs: Inputs
    outputs: Outputs
    layers: Layers | Own
    projector: Projector
    history: dict[str, list[float]] = field(default_factory=dict)  #: "training" and "validation" loss by epoch
    recipe: dict[str, Any] = field(default_factory=dict)  #: how it was trained, and on what
    rivals: dict[str, Model] = field(default_factory=dict)  #: simpler models of the same data, for reports
    fingerprints: Array | None = None  #: of the training scenarios; a file of version 1 has none

    @cached_property
    def network(self) -> Any:
        """The torch module: your own, or the built-in one, which shares its weights with the compiled layers."""
        from opfnet.learn.network import sharing

        return sharing(self.layers) if isinstance(self.layers, Layers) else self.layers.module

    @cached_property
    def projection(self) -> Projection:
        from opfnet.nn.projection import Projection

        return Projection(self.case, self.projector.buses)

    @property
    def balance(self) -> str:
        """Which predictions are corrected by power-flow steps: those with "outages", "all" or "none"."""
        return self.recipe.get("balance", "none")

    def balanced(self, which: str) -> Model:
        """The same networks with another `balance`."""
        recipe = self.recipe | {"balance": require_choice("balance", which, BALANCE)}
        return replace(self, recipe=recipe, rivals={name: each.balanced(which) for name, each in self.rivals.items()})

    def novelty(self, scenarios: Scenarios) -> Array:
        """(n,) how far the most unusual input of each scenario lies out: 0 at the training mean, and 1 at the edge.

        Above 1.5 the scenario is `extrapolating`. Each outage more than training ever had at once adds 1.
        """
        return self.inputs.encode(make_batch(self.case, check_scenarios(self.case, scenarios)))[1]

    def require_case(self, case: Case) -> None:
        column = None if case is self.case else case.built(Case.difference, self.case)
        if column:
            raise InputError(
                f"the model was trained on {self.case.name}, but {case.name} is another case: they differ in {column}. "
                "Train a model for it, or give changed loads, limits, costs and outages as Scenarios"
            )

    def trained_on(self, scenarios: Scenarios) -> Array:
        """(n,) which scenarios were among the training data, so that a score on them would flatter the model."""

        def encoded(some: Scenarios) -> tuple[Array, Array]:
            features, novelty = self.inputs.encode(make_batch(self.case, some))
            return fingerprint(features), novelty > UNLIKE

        given, extrapolating = encoded(check_scenarios(self.case, scenarios))
        known = self.fingerprints
        if known is None:
            known = np.hstack([given[:0], *(encoded(some)[0] for some in first_draws(self.case, self.recipe["data"]))])
        return np.isin(given, known) & ~extrapolating

    def require_unseen(self, scenarios: Scenarios) -> None:
        if count := int(self.trained_on(scenarios).sum()):
            raise InputError(
                f"the model was trained on {count:,} of the {len(scenarios):,} scenarios, so they cannot score it: "
                'draw others with opfnet.generate(..., split="test"), or keep scenarios[~model.trained_on(scenarios)]'
            )

    def predict(self, scenarios: Scenarios | None = None) -> Point:
        """The prediction in per unit. `opfnet.solve(case, scenarios, method="nn", model=model)` gives a Solution."""
        scenarios = None if scenarios is None else check_scenarios(self.case, scenarios)
        return self.predict_batch(make_batch(self.case, scenarios))[0]

    def predict_batch(self, batch: Batch) -> tuple[Point, Array]:
        """The prediction, and whether each scenario is unlike the training data."""
        (features, novelty), layers = self.inputs.encode(batch), self.layers
        point = self.decoder.decode(layers(features) if isinstance(layers, Layers) else layers.predict(batch))
        state = point.va, point.vm, point.injection
        balance(self.case, batch, state, rows_to_balance(self.case, batch, self.balance))
        self.projector.project_polar(point.va, point.vm, batch)
        _settle(point, batch, network_of(self.case).va_reference)
        return point, novelty > UNLIKE

    @cached_property
    def decoder(self) -> Decoder:
        return self.outputs.decoder(network_of(self.case))

    @cached_property
    def as_start(self) -> Model:
        """From the built-in network, balancing an outage costs a solver more time than it saves."""
        return self.balanced("none") if self.balance == "outages" else self

    def on_gpu(self) -> Any:
        """Itself if torch has no GPU, or if its starts have gaps, which are filled on the host."""
        import torch

        from opfnet.learn.starts import Starts

        return Starts(self, "cuda") if torch.cuda.is_available() and np.isfinite(self.outputs.mean).all() else self

    def save(self, path: PathLike) -> Path:
        inputs = {name: getattr(self.inputs, name) for name in STATISTICS}
        groups = {"case": self.case.to_arrays(), "inputs": inputs, "outputs": asdict(self.outputs)}
        arrays, networks = {} if self.fingerprints is None else {"fingerprints": self.fingerprints}, []
        for k, (name, model) in enumerate({"": self, **self.rivals}.items()):
            is_own = not isinstance(model.layers, Layers)
            networks.append({"name": name, "hidden": model.layers.hidden, "history": model.history, "own": is_own})
            arrays[f"projection{k}"] = model.projector.buses
            groups[f"network{k}"] = {key: w if is_own else _compact(w) for key, w in model.layers.weights().items()}
        metadata = {"case": self.case.name, "recipe": json.dumps(self.recipe), "networks": json.dumps(networks)}
        return MODEL.save(path, arrays | flattened(groups), **metadata)

    def __getstate__(self) -> dict[str, Any]:
        """Without the torch modules: a copy of the network would no longer share the weights."""
        return {name: value for name, value in vars(self).items() if name not in ("network", "projection", "as_start")}

    def __repr__(self) -> str:
        weights = sum(values.size for values in self.layers.weights().values())
        return f"<Model of {self.case.name}: {weights:,} weights, {len(self.projector.buses)} zero-injection buses>"


@cached
def _settle(point: Point, batch: Batch, va_reference: Array) -> None:
    """Turn each island to its reference angle, which leaves its currents at zero, and put values into their ranges."""
    turn = np.empty(len(va_reference))
    for k in range(len(point.va)):
        va, injection, rating_dual, row_dual = point.va[k], point.injection[k], point.rating_dual[k], point.row_dual[k]
        for i, reference in enumerate(batch.reference[min(k, len(batch.reference) - 1)]):
            turn[i] = va_reference[reference] - va[reference]
        for i in range(len(va)):
            va[i] += turn[i]
        lower, upper = batch.lower[min(k, len(batch.lower) - 1)], batch.upper[min(k, len(batch.upper) - 1)]
        for j in range(len(injection)):
            injection[j] = lower[j] if injection[j] < lower[j] else min(injection[j], upper[j])
        for j in range(len(rating_dual)):
            rating_dual[j] = 0.0 if rating_dual[j] < 0 else rating_dual[j]
        for r, dual in enumerate(row_dual):
            limits = batch.row_upper if dual > 0 else batch.row_lower
            row_dual[r] = 0.0 if np.isinf(limits[min(k, len(limits) - 1), r]) else dual


def _compact(weights: Array) -> Array:
    """Half precision where that loses nothing, as for the hidden layers after training."""
    with np.errstate(over="ignore"):
        halved = weights.astype(np.float16)
    return halved if np.array_equal(halved, weights) else np.ascontiguousarray(weights)


def shipped_models() -> list[str]:
    """The names that `load_model` knows."""
    return sorted(path.stem for path in SHIPPED.glob("*.safetensors"))


def load_model(source: PathLike, *, network: Any = None) -> Model:
    """Open a model file, or the shipped model of a PGLib case.

    network: for a model of your own network, a module of the same kind. The file's weights are loaded into it.
    """
    path, name = Path(source).expanduser(), str(source).lower().removeprefix("pglib_opf_")
    if not (is_file := path.is_file()) and name not in shipped_models():
        raise InputError(f"model: expected a file or one of {', '.join(shipped_models())}, got {str(source)!r}")
    with MODEL.open(path if is_file else SHIPPED / f"{name}.safetensors") as (arrays, metadata):
        model = _from_arrays(metadata, arrays, network)
    return model if is_file else model.balanced("outages")


def _from_arrays(metadata: Mapping[str, str], arrays: Mapping[str, Array], network: Any) -> Model:
    groups, recipe, entries = grouped(arrays), json.loads(metadata["recipe"]), json.loads(metadata["networks"])
    if network is None and entries[0].get("own"):
        raise InputError(
            f"the model holds the weights of your own {recipe['network']}, but not its code: "
            f"open it with opfnet.load_model(path, network={recipe['network']}(...))"
        )
    if network is not None and not entries[0].get("own"):
        raise InputError("network: expected none, as the model holds the built-in network")
    case, outputs = Case.from_arrays(metadata["case"], groups["case"]), Outputs(**groups["outputs"])
    inputs = (Inputs if int(metadata["format_version"]) > 2 else Inputs.of_version_2)(case, **groups["inputs"])
    models = {}
    for k, entry in enumerate(entries):
        if entry.get("own"):
            from opfnet.learn.own import Own

            layers: Layers | Own = Own(case, outputs, network).load(groups[f"network{k}"])
        else:
            layers = Layers(groups[f"network{k}"])
        projector = Projector(case, arrays[f"projection{k}"])
        models[entry["name"]] = Model(case, inputs, outputs, layers, projector, entry["history"], recipe)
    return replace(models.pop(""), rivals=models, fingerprints=arrays.get("fingerprints"))
