"""Any cell's state in the place of an LSTM's, which is all that the algorithms' buffers can hold.

The *state* is the cell's own, and is what `predict` takes and returns. The *memory* is the same
numbers as two arrays (layers, batch, units). An LSTM's state is its memory.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch as th
from torch import nn

from autonomy_gym._utils.lstm import Memory
from autonomy_gym._utils.types import Floats


@dataclass(frozen=True)
class StateFormat:
    """The `shapes` of the state's parts, without their axis 1, which is the batch."""

    shapes: tuple[tuple[int, ...], ...]

    @cached_property
    def is_pair(self) -> bool:
        """Whether the state has the form of a memory as it is."""
        return [len(shape) for shape in self.shapes] == [2, 2] and len(set(self.shapes)) == 1

    @cached_property
    def memory_shape(self) -> tuple[int, int]:
        """The layers and the units of each of the memory's two arrays."""
        if self.is_pair:
            return self.shapes[0][0], self.shapes[0][1]
        n_layers, width = self._joined_shape
        return n_layers, math.ceil(width / 2)

    def zeros(self, n: int) -> tuple[Floats, ...]:
        return tuple(np.zeros(shape, np.float32) for shape in self._shapes_for(n))

    def checked(self, state: Any, n: int) -> list[Floats]:
        """The parts of a caller's state for `n` environments."""
        parts = [np.asarray(part, np.float32) for part in state]
        if (shapes := [part.shape for part in parts]) != self._shapes_for(n):
            raise ValueError(
                f"For {n} observation(s), state must be arrays of shape {self._shapes_for(n)}, got "
                f"{shapes}. Pass the state that predict returned, or None to start anew."
            )
        return parts

    def pack(self, state: Sequence[Any]) -> tuple[Any, ...]:
        """The memory for a state of arrays or of tensors. Halves of an odd width overlap."""
        if self.is_pair:
            return tuple(state)
        joined, (_, units) = state[0], self.memory_shape
        if not self._is_joined:
            joined = _join([part.swapaxes(0, 1).reshape(1, part.shape[1], -1) for part in state])
        return joined[..., :units], joined[..., -units:]

    def unpack(self, memory: Any) -> tuple[Any, ...]:
        """The state in a memory of arrays or of tensors."""
        if self.is_pair:
            return tuple(memory)
        joined = _join([memory[0], memory[1][..., self._joined_shape[1] % 2 :]])
        if self._is_joined:
            return (joined,)
        ends = accumulate(map(math.prod, self.shapes), initial=0)
        return tuple(
            joined[0, :, start:end].reshape(-1, *shape).swapaxes(0, 1)
            for (start, end), shape in zip(pairwise(ends), self.shapes, strict=True)
        )

    @cached_property
    def _is_joined(self) -> bool:
        """Whether the state is one array (layers, batch, width), which needs no copy to be cut."""
        return [len(shape) for shape in self.shapes] == [2]

    @cached_property
    def _joined_shape(self) -> tuple[int, ...]:
        return self.shapes[0] if self._is_joined else (1, sum(map(math.prod, self.shapes)))

    def _shapes_for(self, n: int) -> list[tuple[int, ...]]:
        return [(first, n, *rest) for first, *rest in self.shapes]


def _join(parts: list[Any]) -> Any:
    return th.cat(parts, -1) if isinstance(parts[0], th.Tensor) else np.concatenate(parts, -1)


class PackedCell(nn.Module):
    """A cell that passes for an `nn.LSTM`. `num_layers` and `hidden_size` are its memory's."""

    batch_first = False

    def __init__(
        self, cell: nn.Module, input_size: int, state_format: StateFormat, takes_tuple: bool
    ) -> None:
        super().__init__()
        self.cell, self.input_size = cell, input_size
        self.state_format, self.takes_tuple = state_format, takes_tuple
        self.num_layers, self.hidden_size = state_format.memory_shape
        # Tells `agent_state="hidden"` to read the output, which the state need not hold.
        self.lacks_h = not isinstance(cell, nn.RNNBase)

    def forward(self, inputs: th.Tensor, memory: Memory) -> tuple[th.Tensor, Memory]:
        parts = tuple(part.contiguous() for part in self.state_format.unpack(memory))
        outputs, state = self.cell(inputs, parts if self.takes_tuple else parts[0])
        first, second = self.state_format.pack(state if self.takes_tuple else [state])
        return outputs, (first, second)


Cell = nn.LSTM | PackedCell


def format_of(cell: Cell) -> StateFormat:
    if isinstance(cell, PackedCell):
        return cell.state_format
    return StateFormat(((cell.num_layers, cell.hidden_size),) * 2)
