"""The memories of `MemoryPolicy` and `RecurrentDQN`.

A cell is a module that is called as torch's recurrent layers are: on inputs (time, batch, features)
and a state, whose tensors have the batch on axis 1. An episode starts from a state of zeros.
"""

from autonomy_gym.agents.cells.attention import WindowAttention
from autonomy_gym.agents.cells.making import CELLS, CellChoice, make_cell
from autonomy_gym.agents.cells.packing import Cell, PackedCell, StateFormat, format_of

__all__ = [
    "CELLS",
    "Cell",
    "CellChoice",
    "PackedCell",
    "StateFormat",
    "WindowAttention",
    "format_of",
    "make_cell",
]
