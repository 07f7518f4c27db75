"""The cells on their own, and the rules that a user's must keep."""

from functools import partial

import pytest
import torch as th
from torch import nn

from autonomy_gym.agents.cells import CELLS, WindowAttention, make_cell
from autonomy_gym.experiments.agent_settings import CELL_NAMES
from tests.agents.own_cells import Traces


@pytest.mark.parametrize(("window", "n_layers"), [(2, 1), (5, 3), (20, 1)])
def test_attention_reads_its_window_and_nothing_else(window, n_layers):
    th.manual_seed(0)
    cell = WindowAttention(3, 8, n_layers, window=window)
    inputs = th.randn(13, 1, 3)
    slopes = th.autograd.functional.jacobian(lambda x: cell(x)[0][:, 0, 0], inputs)
    lags = th.arange(13)[:, None] - th.arange(13)
    assert th.equal(slopes.abs().sum((2, 3)) > 0, (lags >= 0) & (lags < window))


def test_attention_is_torchs_on_each_window():
    th.manual_seed(0)
    layer = WindowAttention(3, 8, window=4, n_heads=2).layers[0]
    steps, history = th.randn(6, 5, 8), th.randn(9, 5, 5)
    read = []
    for t, step in enumerate(steps):
        query, keys, values = (
            part.reshape(-1, 5, 2, 4).permute(1, 2, 0, 3)
            for part in (
                layer.query(step),
                *(f(history[t : t + 4]) for f in (layer.key, layer.value)),
            )
        )
        places = layer.places
        heads = nn.functional.scaled_dot_product_attention(
            query, keys + places[0], values + places[1]
        )
        read.append(heads.reshape(5, 8))
    mixed = steps + layer.merge(th.stack(read))
    th.testing.assert_close(layer(steps, history), mixed + layer.feed_forward(mixed))


def test_attention_tells_a_blank_input_from_none():
    outputs, _ = WindowAttention(3, 8, window=4)(th.zeros(6, 1, 3))
    changes = outputs.diff(dim=0).abs().amax((1, 2))
    assert (changes > 1e-5).tolist() == [True, True, True, True, False]


def test_trying_a_cell_out_draws_no_random_numbers():
    th.manual_seed(0)
    make_cell("gru", 3, 8, 1, None, None)
    after_ours = th.rand(1)
    th.manual_seed(0)
    nn.GRU(3, 8)
    assert th.rand(1) == after_ours


def test_the_command_line_knows_every_cell():
    assert tuple(CELLS) == CELL_NAMES


class Changed(nn.GRU):
    def __init__(self, input_size, hidden_size, change):
        super().__init__(input_size, hidden_size)
        self.change = change

    def forward(self, inputs, state=None):
        return self.change(*super().forward(inputs, None if state is None else state[-1:]), state)


def changed(change):
    return partial(Changed, change=change)


@pytest.mark.parametrize(
    ("choice", "window", "options", "message"),
    [
        ("transformer", None, None, "cell must be one of 'lstm', 'gru'"),
        (nn.GRU(3, 8), None, None, "a class or function"),
        ("gru", None, {"heads": 2}, "Cannot build the cell 'gru'.*heads"),
        ("gru", 8, None, "window is an option of"),
        ("attention", 1, None, "window must be a whole number of at least 2"),
        ("attention", 10**9, None, "window must be at most"),
        ("attention", None, {"n_heads": 3}, "n_heads must divide"),
        ("lstm", None, {"bidirectional": True}, r"outputs have the shape \(3, 5, 16\)"),
        ("gru", None, {"batch_first": True}, "its state for a batch of 5"),
        (nn.GRUCell, None, None, "called as torch's GRU is"),
        (changed(lambda y, h, _: (y.flip(0), h)), None, None, "later steps"),
        (changed(lambda y, h, _: (y - y.mean(1, keepdim=True), h)), None, None, "other lanes"),
        (changed(lambda y, h, _: (y, 0 * h)), None, None, "all that it remembers"),
        (changed(lambda y, h, _: (y, h.long())), None, None, "torch.int64"),
        (
            changed(lambda y, h, old: (y, h if old is None else th.cat([old, h]))),
            None,
            None,
            "changes its shape",
        ),
    ],
)
def test_bad_cells_are_refused(choice, window, options, message):
    with pytest.raises(ValueError, match=message):
        make_cell(choice, 3, 8, 1, window, options)


def test_options_reach_the_cell():
    assert make_cell(Traces, 3, 8, 1, None, {"decay": 0.5}).cell.decay == 0.5
    assert make_cell("rnn", 3, 8, 2, None, {"nonlinearity": "relu"}).cell.mode == "RNN_RELU"
