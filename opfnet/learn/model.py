"""A trained surrogate with its case, and its file."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch

from opfnet.grid.answers import Point
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.draws import first_draws
from opfnet.learn.encoding import Inputs, Outputs, fingerprint
from opfnet.learn.network import Surrogate
from opfnet.learn.projection import Projection
from opfnet.learn.starts import Starts
from opfnet.support.drawing import Displayed
from opfnet.support.errors import InputError
from opfnet.support.files import PathLike
from opfnet.support.stored import ArrayFormat, flattened, grouped

MODEL = ArrayFormat("model", 2)
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True, eq=False, repr=False)
class Model(Displayed):
    """Predicts the optimum of a scenario of `case`: voltages, dispatch and duals. Give it to `opfnet.solve`."""

    case: Case
    inputs: Inputs
    outputs: Outputs
    network: Surrogate
    history: dict[str, list[float]] = field(default_factory=dict)  #: "training" and "validation" loss by epoch
    recipe: dict[str, Any] = field(default_factory=dict)  #: how it was trained, and on what
    rivals: dict[str, Model] = field(default_factory=dict)  #: simpler models of the same data, for reports
    fingerprints: Array | None = None  #: of the training scenarios; a file of version 1 has none

    @property
    def projection(self) -> Projection:
        return self.network.projection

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
            features, extrapolating = self.inputs.encode(make_batch(self.case, some))
            return fingerprint(features), extrapolating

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
        network = network_of(self.case)
        features, extrapolating = self.inputs.encode(batch)
        with torch.inference_mode():
            projected, outputs = self.network(torch.from_numpy(features), self.projection.void_rows(batch))
            point = self.decode(projected, outputs, np)
        va = point.va
        # Turning a whole island to its reference angle leaves its currents at zero.
        reference = np.broadcast_to(batch.reference, va.shape)
        va += network.va_reference[reference] - np.take_along_axis(va, reference, axis=1)
        np.clip(point.injection, batch.lower, batch.upper, out=point.injection)
        np.maximum(point.rating_dual, 0, out=point.rating_dual)
        lowest, highest = (
            np.where(np.isinf(limit), 0, far) for limit, far in ((batch.row_lower, -np.inf), (batch.row_upper, np.inf))
        )
        np.clip(point.row_dual, lowest, highest, out=point.row_dual)
        return point, extrapolating

    def on_gpu(self) -> Any:
        """Itself if torch has no GPU, or if its starts have gaps, which are filled on the host."""
        return Starts(self, "cuda") if torch.cuda.is_available() and np.isfinite(self.outputs.mean).all() else self

    def decode(self, projected: torch.Tensor, outputs: torch.Tensor, xp: ModuleType) -> Point:
        """What the network returns as a Point of arrays or, with torch for `xp`, of tensors."""
        vm = (projected.real**2 + projected.imag**2).sqrt()
        angle, vm, outputs = (xp.asarray(values) for values in (projected.angle(), vm, outputs))
        point = self.outputs.decode(outputs, network_of(self.case), xp)
        return point._replace(va=angle + 2 * np.pi * ((point.va - angle) / (2 * np.pi)).round(), vm=vm)

    def save(self, path: PathLike) -> Path:
        groups = {"case": self.case.to_arrays(), "inputs": vars(self.inputs), "outputs": vars(self.outputs)}
        arrays, networks = {} if self.fingerprints is None else {"fingerprints": self.fingerprints}, []
        for k, (name, model) in enumerate({"": self, **self.rivals}.items()):
            networks.append({"name": name, "hidden": model.network.hidden, "history": model.history})
            arrays[f"projection{k}"] = model.projection.buses
            groups[f"network{k}"] = {key: _compact(w) for key, w in model.network.state_dict().items()}
        metadata = {"case": self.case.name, "recipe": json.dumps(self.recipe), "networks": json.dumps(networks)}
        return MODEL.save(path, arrays | flattened(groups), **metadata)

    def __repr__(self) -> str:
        weights = sum(values.numel() for values in self.network.parameters())
        return f"<Model of {self.case.name}: {weights:,} weights, {len(self.projection.buses)} zero-injection buses>"


def _compact(weights: torch.Tensor) -> Array:
    """Half precision where that loses nothing, as for the hidden layers after training."""
    return (weights.half() if weights.half().float().equal(weights) else weights).numpy(force=True)


def shipped_models() -> list[str]:
    """The names that `load_model` knows."""
    return sorted(path.stem for path in SHIPPED.glob("*.safetensors"))


def load_model(source: PathLike) -> Model:
    """Open a model file, or the shipped model of a PGLib case."""
    path = Path(source).expanduser()
    if not path.is_file():
        name = str(source).lower().removeprefix("pglib_opf_")
        if name not in shipped_models():
            raise InputError(f"model: expected a file or one of {', '.join(shipped_models())}, got {str(source)!r}")
        path = SHIPPED / f"{name}.safetensors"
    with MODEL.open(path) as (arrays, metadata):
        return _from_arrays(metadata, arrays)


def _from_arrays(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> Model:
    groups, recipe = grouped(arrays), json.loads(metadata["recipe"])
    case = Case.from_arrays(metadata["case"], groups["case"])
    inputs, outputs = Inputs(**groups["inputs"]), Outputs(**groups["outputs"])
    models = {}
    for k, entry in enumerate(json.loads(metadata["networks"])):
        projection = Projection(case, arrays[f"projection{k}"])
        with torch.device("meta"):  # nothing is drawn from the user's random numbers
            network = Surrogate(int(inputs.varied.sum()), entry["hidden"], outputs, projection)
        weights = {key: torch.tensor(values, dtype=torch.float32) for key, values in groups[f"network{k}"].items()}
        network.load_state_dict(weights, assign=True)
        models[entry["name"]] = Model(case, inputs, outputs, network, entry["history"], recipe)
    return replace(models.pop(""), rivals=models, fingerprints=arrays.get("fingerprints"))
