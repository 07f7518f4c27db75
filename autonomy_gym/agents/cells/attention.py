"""Causal attention over the latest inputs, with the relative positions of Shaw et al. (2018)."""

import math

import torch as th
from torch import nn
from torch.nn.functional import pad

from autonomy_gym._utils.checks import check_integer

DEFAULT_WINDOW, MAX_WINDOW = 32, 4096


class WindowAttention(nn.Module):
    """Each step attends to its own input and the `window - 1` before it, and to no others.

    Every layer attends to the inputs themselves, so depth doesn't lengthen the window, and the
    state is just the earlier inputs, oldest first: (window - 1, batch, input_size + 2). Each has
    two marks. One is set on the episode's first input, from whose place the time can be read. The
    last is set on every input, which tells it from the zeros before the episode's start.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        window: int = DEFAULT_WINDOW,
        n_heads: int | None = None,
    ) -> None:
        super().__init__()
        self.window = check_integer("window", window, minimum=2, maximum=MAX_WINDOW)
        n_heads = math.gcd(hidden_size, 4) if n_heads is None else check_integer("n_heads", n_heads)
        if hidden_size % n_heads:
            raise ValueError(f"n_heads must divide the {hidden_size} hidden units, got {n_heads}.")
        self.embedding = nn.Linear(input_size, hidden_size)
        self.layers = nn.ModuleList(
            _Layer(input_size + 2, hidden_size, n_heads, self.window) for _ in range(num_layers)
        )
        self.norm = nn.LayerNorm(hidden_size)

    def forward(
        self, inputs: th.Tensor, state: th.Tensor | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        marked = pad(pad(inputs, (0, 1)), (0, 1), value=1.0)
        if state is None:
            state = marked.new_zeros(self.window - 1, *marked.shape[1:])
        marked[0, :, -2] = 1 - state[-1, :, -1]
        history = th.cat([state, marked])
        outputs = self.embedding(inputs)
        for layer in self.layers:
            outputs = layer(outputs, history)
        return self.norm(outputs), history[len(inputs) :]


class _Layer(nn.Module):
    """A transformer's layer, normalized before each branch."""

    def __init__(self, input_size: int, width: int, n_heads: int, window: int) -> None:
        super().__init__()
        self.n_heads, self.window = n_heads, window
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.key = nn.Linear(input_size, width, bias=False)
        self.value = nn.Linear(input_size, width, bias=False)
        # Added to the key and to the value of an input, by its place in the window.
        self.places = nn.Parameter(th.randn(2, n_heads, window, width // n_heads))
        self.merge = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, steps: th.Tensor, history: th.Tensor) -> th.Tensor:
        # A window's length at a time, so that the cost grows only in step with the sequence.
        blocks = zip(range(0, len(steps), self.window), steps.split(self.window), strict=True)
        read = [self._attend(b, history[t : t + len(b) + self.window - 1]) for t, b in blocks]
        steps = steps + self.merge(th.cat(read))
        outputs: th.Tensor = steps + self.feed_forward(steps)
        return outputs

    def _attend(self, steps: th.Tensor, history: th.Tensor) -> th.Tensor:
        """Torch's attention has no term for places in the values, so this is spelled out."""
        queries, keys, values = (
            part.unflatten(-1, (self.n_heads, -1)).permute(1, 2, 0, 3)  # (batch, head, time, unit)
            for part in (self.query(steps), self.key(history), self.value(history))
        )
        key_places, value_places = self.places
        scores = _windows(queries @ keys.mT, self.window) + queries @ key_places.mT
        weights = (scores / math.sqrt(queries.shape[-1])).softmax(dim=-1)
        read: th.Tensor = _band(weights) @ values + weights @ value_places
        return read.permute(2, 0, 1, 3).flatten(2)


def _windows(band: th.Tensor, window: int) -> th.Tensor:
    """Of each row t, the entries t to t + window - 1."""
    n_rows, n_columns = band.shape[-2:]
    padded = pad(band.flatten(-2), (0, n_rows))
    return th.unflatten(padded, -1, (n_rows, n_columns + 1))[..., :window]


def _band(windows: th.Tensor) -> th.Tensor:
    """Each row t moved right by t, among zeros. It undoes `_windows`."""
    n_rows = windows.shape[-2]
    return th.unflatten(pad(windows, (0, n_rows)).flatten(-2)[..., :-n_rows], -1, (n_rows, -1))
