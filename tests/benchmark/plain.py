"""The papers' encoders as a textbook writes them: PyTorch's own layers, channels first."""

from copy import deepcopy

import torch
from torch import nn

from sed_nb.models.networks import Network


class PlainEncoder(nn.Module):
    """Has the weights of one of ours, under the same names."""

    def __init__(self, encoder):
        super().__init__()
        layers = [nn.Dropout(m.p) if isinstance(m, nn.Dropout) else m for m in encoder.layers]
        for place in [n for n, layer in enumerate(layers) if isinstance(layer, nn.MaxPool2d)]:
            layers[place : place + 2] = nn.ReLU(inplace=True), layers[place]
        self.layers, self.time_pool = nn.Sequential(*layers), encoder.time_pool
        self.gru = getattr(encoder, "gru", None)
        self.dropout = nn.Dropout(encoder.dropout.p) if self.gru else None
        for conv in (module for module in self.modules() if isinstance(module, nn.Conv2d)):
            conv.weight.data = (
                torch.empty(conv.weight.shape).to(conv.weight).copy_(conv.weight.data)
            )

    def forward(self, features):
        frames = self.layers(features[:, None]).permute(0, 2, 3, 1).flatten(2)
        return self.dropout(self.gru(frames)[0]) if self.gru else frames


def plain(model):
    """A copy of a network or an objective, with plain encoders."""
    model = deepcopy(model)
    for network in [module for module in model.modules() if isinstance(module, Network)]:
        network.encoder = PlainEncoder(network.encoder).train(network.training)
    return model
