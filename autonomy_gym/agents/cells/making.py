"""Building a cell, and trying whether it keeps the rules on which training and measuring rest."""

from collections.abc import Callable, Mapping
from typing import Any

import torch as th
from torch import nn

from autonomy_gym._utils.checks import check_integer
from autonomy_gym.agents.cells.attention import WindowAttention
from autonomy_gym.agents.cells.packing import Cell, PackedCell, StateFormat

CellChoice = str | Callable[..., nn.Module]
CELLS: dict[str, Callable[..., nn.Module]] = {
    "lstm": nn.LSTM,
    "gru": nn.GRU,
    "rnn": nn.RNN,
    "attention": WindowAttention,
}
_CONVENTION = (
    "A cell is called as torch's GRU is: forward(inputs, state) takes (time, batch, features) and "
    "a state or None, and returns (time, batch, hidden_size) and the next state. That is a float "
    "tensor or a tuple of them, with the batch on axis 1."
)


def make_cell(
    choice: CellChoice,
    input_size: int,
    hidden_size: int,
    n_layers: int,
    window: int | None,
    options: Mapping[str, Any] | None,
) -> Cell:
    """The chosen cell, with the interface of an `nn.LSTM`."""
    build = CELLS.get(choice) if isinstance(choice, str) else choice
    if isinstance(build, nn.Module) or not callable(build):
        raise ValueError(
            f"cell must be one of {', '.join(map(repr, CELLS))}, or a class or function that "
            f"builds a module from (input_size, hidden_size), got {choice!r}."
        )
    options = dict(options or {})
    if window is not None:
        if isinstance(choice, str) and choice != "attention":
            raise ValueError(f'window is an option of cell="attention", not of {choice!r}.')
        options["window"] = window
    if (n_layers := check_integer("n_lstm_layers", n_layers)) > 1:
        options["num_layers"] = n_layers
    # The features of a MultiDiscrete space are counted in a NumPy integer, which torch refuses.
    input_size, hidden_size = int(input_size), check_integer("lstm_hidden_size", hidden_size)
    try:
        cell = build(input_size, hidden_size, **options)
    except TypeError as error:
        raise ValueError(
            f"Cannot build the cell {choice!r} from its two sizes and {options}: {error}."
        ) from error
    state = _try_out(cell, input_size, hidden_size)
    if type(cell) is nn.LSTM:
        return cell
    shapes = tuple((len(part), *part.shape[2:]) for part in _parts(state))
    return PackedCell(cell, input_size, StateFormat(shapes), not isinstance(state, th.Tensor))


def _try_out(cell: nn.Module, input_size: int, hidden_size: int) -> Any:
    """Return a state of the cell, once it has shown that this is all that it carries forward."""
    name, n_steps, n_lanes = type(cell).__name__, 3, 5
    inputs = th.rand(n_steps, n_lanes, input_size, generator=th.Generator().manual_seed(0))
    with th.no_grad(), th.random.fork_rng(devices=[]):
        try:
            cell.eval()
            outputs, last = cell(inputs, None)
            _check_forms(outputs, last, (n_steps, n_lanes, hidden_size))
            # The first lane alone, and one step at a time.
            zeros = tuple(th.zeros_like(part[:, :1]) for part in _parts(last))
            state, steps = zeros[0] if isinstance(last, th.Tensor) else zeros, []
            for step in inputs[:, :1].split(1):
                output, state = cell(step, state)
                _check_forms(output, state, (1, 1, hidden_size))
                steps.append(output)
        except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{name} cannot serve as a cell: {error}. {_CONVENTION}") from error
        cell.train()
    if [part.shape for part in _parts(state)] != [part.shape for part in zeros]:
        raise ValueError(f"The state of {name} changes its shape. Give it one of a fixed size.")
    if not th.allclose(th.cat(steps), outputs[:, :1], rtol=1e-3, atol=1e-4):
        raise ValueError(
            f"{name} gives other outputs step by step from a state of zeros than on a whole batch "
            "from None. A cell must not read later steps or other lanes, must keep all that it "
            "remembers in its state, and must take None for zeros."
        )
    return last


def _check_forms(outputs: Any, state: Any, expected: tuple[int, int, int]) -> None:
    if outputs.shape != expected:
        raise ValueError(f"its outputs have the shape {tuple(outputs.shape)}, not {expected}")
    parts = _parts(state)
    if not parts or any(p.shape[1:2] != expected[1:2] or p.dtype != th.float32 for p in parts):
        forms = [f"{part.dtype} {tuple(part.shape)}" for part in parts]
        raise ValueError(f"its state for a batch of {expected[1]} is {forms}")


def _parts(state: Any) -> tuple[th.Tensor, ...]:
    return (state,) if isinstance(state, th.Tensor) else tuple(state)
