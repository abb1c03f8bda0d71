"""The built-in feed-forward network, from standardised inputs to standardised outputs."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from opfnet.learn.layers import Layers


class Surrogate(nn.Module):
    """Hidden layers, and a linear head that also sees the inputs.

    The head gives angles and magnitudes, which depend on the demands far more linearly than rectangular voltages do.
    """

    def __init__(self, n_input: int, hidden: Sequence[int], n_output: int) -> None:
        super().__init__()
        self.hidden = tuple(hidden)
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([n_input, *hidden]))
        self.head = nn.Linear(n_input + sum(hidden[-1:]), n_output)

    def features(self, inputs: Tensor) -> Tensor:
        """What the head sees."""
        if not self.layers:
            return inputs
        hidden = inputs
        for layer in self.layers:
            hidden = nn.functional.silu(layer(hidden))
        return torch.cat([inputs, hidden], dim=1)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.features(inputs))


def sharing(layers: Layers) -> Surrogate:
    """The module whose parameters are the arrays of `layers`, so that a change to either shows in both."""
    n_input = next(iter(layers.shapes.values()))[1]
    with torch.inference_mode(False):
        with torch.device("meta"):  # nothing is drawn from the user's random numbers
            network = Surrogate(n_input, layers.hidden, layers.shapes["head"][0])
        network.load_state_dict({key: torch.from_numpy(w) for key, w in layers.weights().items()}, assign=True)
    return network
