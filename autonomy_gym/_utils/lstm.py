"""One step of an LSTM, which is several times quicker than its module on a sequence of one."""

from typing import Any

import torch

from autonomy_gym._utils.private import has_hooks

Memory = tuple[torch.Tensor, torch.Tensor]


def lstm_step(lstm: Any, inputs: torch.Tensor, memory: Memory) -> tuple[torch.Tensor, Memory]:
    """The outputs for `(batch, features)`, and the next h and c, each `(layers, batch, units)`.

    Any module that passes for an `nn.LSTM` will do.
    """
    if not _is_plain(lstm):
        outputs, memory = lstm(inputs.unsqueeze(int(lstm.batch_first)), memory)
        return outputs.squeeze(int(lstm.batch_first)), memory
    layers = []
    for hidden, cell, weights in zip(*memory, lstm.all_weights, strict=True):
        layers.append(torch.lstm_cell(inputs, (hidden, cell), *weights))
        inputs = layers[-1][0]
    hidden, cell = map(torch.stack, zip(*layers, strict=True))
    return inputs, (hidden, cell)


def _is_plain(lstm: torch.nn.Module) -> bool:
    return (
        type(lstm) is torch.nn.LSTM
        and not (lstm.bidirectional or lstm.proj_size or (lstm.dropout and lstm.training))
        and "forward" not in vars(lstm)
        and not has_hooks(lstm)
    )
