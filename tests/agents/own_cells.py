"""Cells as users write them."""

import torch as th
from torch import nn


class Traces(nn.Module):
    """Its state has parts of two shapes, with an odd count of numbers if `hidden_size` is even."""

    def __init__(self, input_size, hidden_size, decay=0.8):
        super().__init__()
        self.write, self.read = nn.Linear(input_size, hidden_size), nn.Linear(3, hidden_size)
        self.summary, self.decay = nn.Linear(hidden_size, 3), decay

    def forward(self, inputs, state=None):
        n = inputs.shape[1]
        fast, slow = state or (th.zeros(1, n, self.write.out_features), th.zeros(1, n, 3, 1))
        outputs = []
        for step in inputs:
            fast = self.decay * fast + self.write(step)
            slow = self.decay * slow + self.summary(fast)[..., None]
            outputs.append(th.tanh(fast + self.read(slow[..., 0])))
        return th.cat(outputs), (fast, slow)


# Each cell's options, and the shapes of its state for five lanes, 4 features and 8 units.
CELLS = {
    "lstm": ({"cell": "lstm"}, [(1, 5, 8), (1, 5, 8)]),
    "gru": ({"cell": "gru", "n_lstm_layers": 2}, [(2, 5, 8)]),
    "rnn": ({"cell": "rnn"}, [(1, 5, 8)]),
    "attention": ({"cell": "attention", "window": 4, "n_lstm_layers": 2}, [(3, 5, 6)]),
    "own": ({"cell": Traces}, [(1, 5, 8), (1, 5, 3, 1)]),
}
