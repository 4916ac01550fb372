import torch
from torch import nn
from torch.distributions import Normal

import vaeaudit


class LstmVAE(vaeaudit.Adapter):
    """Windows of three sensors. Without a path, the weights are random."""

    input_shape = (3, 12)

    def __init__(self, path=None):
        super().__init__()
        self.encoder = nn.LSTM(3, 16, batch_first=True)
        self.head = nn.Linear(16, 2 * 3)
        self.decoder = nn.LSTM(3, 16, batch_first=True)
        self.output = nn.Linear(16, 3)
        if path:
            vaeaudit.load_weights(self, vaeaudit.read_weights(path), str(path))

    def encode(self, x):
        mean, log_variance = self.head(self.encoder(x.mT)[0][:, -1]).chunk(2, dim=1)
        return Normal(mean, torch.exp(0.5 * log_variance))

    def decode(self, z):
        return self.output(self.decoder(z[:, None].expand(-1, 12, -1))[0]).mT
