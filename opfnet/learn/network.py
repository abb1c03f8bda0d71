"""The feed-forward network, from standardised demands to rectangular voltages."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from opfnet.grid.case import Case
from opfnet.grid.tables import Array
from opfnet.learn.encoding import Outputs
from opfnet.learn.layers import Layers
from opfnet.nn.projection import Projection


class Surrogate(nn.Module):
    """Hidden layers, a linear head that also sees the inputs, and the projection.

    The head gives angles and magnitudes, which depend on the demands far more linearly than rectangular voltages do.
    """

    voltage_mean: Tensor
    voltage_spread: Tensor

    def __init__(self, n_input: int, hidden: Sequence[int], outputs: Outputs, projection: Projection) -> None:
        super().__init__()
        self.hidden, self.projection = tuple(hidden), projection
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([n_input, *hidden]))
        self.head = nn.Linear(n_input + sum(hidden[-1:]), len(outputs.learned))
        for name, values in (("voltage_mean", outputs.mean), ("voltage_spread", outputs.spread)):
            self.register_buffer(name, torch.from_numpy(values[: 2 * projection.case.n_bus].copy()), persistent=False)

    def features(self, inputs: Tensor) -> Tensor:
        """What the head sees."""
        if not self.layers:
            return inputs
        hidden = inputs
        for layer in self.layers:
            hidden = nn.functional.silu(layer(hidden))
        return torch.cat([inputs, hidden], dim=1)

    def voltage(self, outputs: Tensor, void: Array | None = None) -> Tensor:
        """Complex voltages (n, n_bus) from the head's outputs, through the projection."""
        va, vm = (outputs[:, : len(self.voltage_mean)] * self.voltage_spread + self.voltage_mean).chunk(2, dim=1)
        return self.projection(torch.complex(vm * va.cos(), vm * va.sin()), void)

    def forward(self, inputs: Tensor, void: Array | None = None) -> tuple[Tensor, Tensor]:
        """The projected voltages, and the head's outputs, which also hold the dispatch and the duals."""
        outputs = self.head(self.features(inputs))
        return self.voltage(outputs, void), outputs


def sharing(layers: Layers, outputs: Outputs, case: Case, buses: Array) -> Surrogate:
    """The module whose parameters are the arrays of `layers`, so that a change to either shows in both."""
    n_input, projection = next(iter(layers.shapes.values()))[1], Projection(case, buses)
    with torch.inference_mode(False):
        with torch.device("meta"):  # nothing is drawn from the user's random numbers
            network = Surrogate(n_input, layers.hidden, outputs, projection)
        network.load_state_dict({key: torch.from_numpy(w) for key, w in layers.weights().items()}, assign=True)
    return network
