"""A trained surrogate with its case, and its file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from opfnet.errors import InputError
from opfnet.files import PathLike, atomic
from opfnet.grid.answers import Point, point_widths
from opfnet.grid.batch import Batch, check_scenarios, make_batch
from opfnet.grid.case import Case
from opfnet.grid.network import network_of
from opfnet.grid.scenarios import Scenarios
from opfnet.grid.tables import Array
from opfnet.learn.encoding import Inputs, Outputs
from opfnet.learn.network import Surrogate
from opfnet.learn.projection import Projection
from opfnet.learn.stored import reading, require_format, stamp

FORMAT_VERSION = 1
KIND = "model"
SHIPPED = Path(__file__).parent / "shipped"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """Predicts the optimum of a scenario of `case`: voltages, dispatch and duals. Give it to `opfnet.solve`."""

    case: Case
    inputs: Inputs
    outputs: Outputs
    network: Surrogate
    history: dict[str, list[float]] = field(default_factory=dict)  #: "training" and "validation" loss by epoch
    recipe: dict[str, Any] = field(default_factory=dict)  #: how it was trained, and on what
    rivals: dict[str, Model] = field(default_factory=dict)  #: simpler models of the same data, for reports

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
        for duals in (point.rating_dual, point.capability_dual):
            np.maximum(duals, 0, out=duals)
        return point, extrapolating

    def decode(self, projected: torch.Tensor, outputs: torch.Tensor, xp: ModuleType) -> Point:
        """What the network returns as a Point of arrays or, with torch for `xp`, of tensors."""
        vm = (projected.real**2 + projected.imag**2).sqrt()
        angle, vm, outputs = (xp.asarray(values) for values in (projected.angle(), vm, outputs))
        point = self.outputs.decode(outputs, point_widths(network_of(self.case)), xp)
        return point._replace(va=angle + 2 * np.pi * ((point.va - angle) / (2 * np.pi)).round(), vm=vm)

    def save(self, path: PathLike) -> Path:
        arrays = {f"case/{name}": values for name, values in self.case.to_arrays().items()}
        for name in ("inputs", "outputs"):
            arrays |= {f"{name}/{key}": values for key, values in vars(getattr(self, name)).items()}
        networks = []
        for k, (name, model) in enumerate({"": self, **self.rivals}.items()):
            networks.append({"name": name, "hidden": model.network.hidden, "history": model.history})
            arrays[f"projection{k}"] = model.projection.buses
            arrays |= {f"network{k}/{key}": _compact(w) for key, w in model.network.state_dict().items()}
        arrays = {key: np.ascontiguousarray(values) for key, values in arrays.items()}
        metadata = {"case": self.case.name, "recipe": json.dumps(self.recipe), "networks": json.dumps(networks)}
        with atomic(path) as scratch:
            scratch.write_bytes(save(arrays, stamp(KIND, FORMAT_VERSION) | metadata | {"sha256": _digest(arrays)}))
        return Path(path)

    def _repr_html_(self) -> str:
        from opfnet.report.displays import of_model

        return of_model(self).fragment()

    def __repr__(self) -> str:
        weights = sum(values.numel() for values in self.network.parameters())
        return f"<Model of {self.case.name}: {weights:,} weights, {len(self.projection.buses)} zero-injection buses>"


def _compact(weights: torch.Tensor) -> Array:
    """Half precision where that loses nothing, as for the hidden layers after training."""
    return (weights.half() if weights.half().float().equal(weights) else weights).numpy(force=True)


def _digest(arrays: Mapping[str, Array]) -> str:
    return hashlib.sha256(b"".join(arrays[key].tobytes() for key in sorted(arrays))).hexdigest()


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
    with reading(path, KIND, SafetensorError), safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
        require_format(path, metadata, KIND, FORMAT_VERSION)
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        if _digest(arrays) != metadata["sha256"]:
            raise ValueError("its checksum does not match")
        return _from_arrays(metadata, arrays)


def _from_arrays(metadata: Mapping[str, str], arrays: Mapping[str, Array]) -> Model:
    def under(prefix: str) -> dict[str, Array]:
        return {key.partition("/")[2]: values for key, values in arrays.items() if key.startswith(f"{prefix}/")}

    case = Case.from_arrays(metadata["case"], under("case"))
    inputs, outputs = Inputs(**under("inputs")), Outputs(**under("outputs"))
    models = {}
    for k, entry in enumerate(json.loads(metadata["networks"])):
        projection = Projection(case, arrays[f"projection{k}"])
        with torch.device("meta"):  # nothing is drawn from the user's random numbers
            network = Surrogate(int(inputs.varied.sum()), entry["hidden"], outputs, projection)
        weights = {key: torch.tensor(values, dtype=torch.float32) for key, values in under(f"network{k}").items()}
        network.load_state_dict(weights, assign=True)
        models[entry["name"]] = Model(case, inputs, outputs, network, entry["history"], json.loads(metadata["recipe"]))
    model = models.pop("")
    model.rivals.update(models)
    return model
