"""The MLP-LSTM's forward pass, its gradient and Adam, compiled.

At these sizes torch spends far longer dispatching operations than computing them. The tests hold
these kernels equal to autograd and `torch.optim.Adam`.

All parameters lie in one flat array. A row of `layout` locates one affine map in it, as (start of
the weights, start of the bias, outputs, inputs): the encoder's layers, then the LSTM's input map
and its recurrent map, then the head. Step t of sequence b reads `inputs[index[t, b]]`, so an
observation that occurs many times is encoded once.
"""

import numpy as np

from autonomy_gym._utils.jit import kernel, subroutine
from autonomy_gym._utils.types import Array, Bools, Floats, Ints
from autonomy_gym.agents.recurrent_dqn.compiled.arithmetic import (
    HALF,
    ONE,
    ZERO,
    add_product,
    tanh,
    write_inner_products,
)

INPUT_MAP, RECURRENT_MAP, HEAD = -3, -2, -1
_NO_FLOOR = np.float32(-np.inf)
# The moments of a dead unit decay into denormal numbers, on which many processors crawl.
_NEGLIGIBLE = np.float32(1e-30)


@kernel
def _weights(flat: Floats, layer: Ints) -> Floats:
    return flat[layer[0] : layer[0] + layer[2] * layer[3]].reshape(layer[2], layer[3])


@kernel
def _affine(parameters: Floats, layer: Ints, x: Floats, floor: np.float32) -> Floats:
    out = np.empty((len(x), layer[2]), np.float32)
    write_inner_products(out, x, _weights(parameters, layer))
    bias = parameters[layer[1] : layer[1] + layer[2]]
    for row in range(out.shape[0]):
        for j in range(out.shape[1]):
            value = out[row, j] + bias[j]
            out[row, j] = floor if value < floor else value
    return out


@kernel
def _write_gradient(gradient: Floats, layer: Ints, x: Floats, d_out: Floats) -> None:
    add_product(_weights(gradient, layer), d_out.T, x)
    d_bias = gradient[layer[1] : layer[1] + layer[2]]
    for row in range(d_out.shape[0]):
        for j in range(d_out.shape[1]):
            d_bias[j] += d_out[row, j]


@kernel
def _unroll(
    parameters: Floats, layout: Ints, inputs: Floats, index: Ints, waiting: Bools, memory: Floats
) -> tuple[Floats, Floats, Floats, list[Floats]]:
    """Run from `memory` (batch, 2, 1, hidden), which a sequence keeps where `waiting[t, b]`.

    Returns the action values (steps, batch, actions), the memories (2, steps + 1, batch, hidden),
    the gates and the encoder's activations.
    """
    (steps, batch), hidden = index.shape, memory.shape[3]
    if len(memory) != batch or hidden != layout[RECURRENT_MAP, 3]:
        raise ValueError("The memory's shape doesn't fit the network and the observations.")
    activations = [inputs]
    for depth in range(len(layout) + INPUT_MAP):
        activations.append(_affine(parameters, layout[depth], activations[-1], ZERO))
    drive = _affine(parameters, layout[INPUT_MAP], activations[-1], _NO_FLOOR)
    bias = parameters[layout[RECURRENT_MAP, 1] :]
    recurrent = _weights(parameters, layout[RECURRENT_MAP])

    gates = np.empty((steps, batch, 4 * hidden), np.float32)
    memories = np.empty((2, steps + 1, batch, hidden), np.float32)
    h, c = memories[0], memories[1]
    for b in range(batch):
        for t in range(steps):
            if not 0 <= index[t, b] < len(inputs):
                raise ValueError("An observation lies outside the observation space.")
        for j in range(hidden):
            h[0, b, j], c[0, b, j] = memory[b, 0, 0, j], memory[b, 1, 0, j]
    for t in range(steps):
        write_inner_products(gates[t], h[t], recurrent)
        _step_forward(gates[t], drive, index[t], bias, c[t], h[t + 1], c[t + 1])
        for b in range(batch if t < len(waiting) else 0):
            for j in range(hidden if waiting[t, b] else 0):
                h[t + 1, b, j], c[t + 1, b, j] = h[t, b, j], c[t, b, j]
    outputs = h[1:].reshape(steps * batch, hidden)
    values = _affine(parameters, layout[HEAD], outputs, _NO_FLOOR)
    return values.reshape(steps, batch, layout[HEAD, 2]), memories, gates, activations


@subroutine
def _step_forward(
    gates: Floats, drive: Floats, rows: Ints, bias: Floats, c: Floats, new_h: Floats, new_c: Floats
) -> None:
    """One step. `gates` goes from the recurrent term to (input, forget, candidate, output)."""
    n = c.shape[1]
    for b in range(len(c)):
        gate, driven = gates[b], drive[rows[b]]
        for j in range(4 * n):
            # The logistic function is (1 + tanh(x / 2)) / 2.
            scale = ONE if 2 * n <= j < 3 * n else HALF
            gate[j] = scale * tanh(scale * (gate[j] + driven[j] + bias[j])) + (ONE - scale)
        keep, candidate, output = gate[n:], gate[2 * n :], gate[3 * n :]
        for j in range(n):
            new_c[b, j] = keep[j] * c[b, j] + gate[j] * candidate[j]
        for j in range(n):
            new_h[b, j] = output[j] * tanh(new_c[b, j])


@kernel
def read(
    parameters: Floats, layout: Ints, inputs: Floats, index: Ints, memory: Floats
) -> tuple[Ints, Floats]:
    """The greedy actions and the new memory after one step."""
    values, memories, _, _ = _unroll(
        parameters, layout, inputs, index, np.empty((0, 0), np.bool_), memory
    )
    actions = np.empty(index.shape[1], np.int64)
    for b in range(len(actions)):
        actions[b] = _best(values[0, b])
    return actions, memories


@subroutine
def _best(values: Floats) -> int:
    best = 0
    for action in range(1, len(values)):
        if values[action] > values[best]:
            best = action
    return best


@kernel
def _huber_loss(
    values: Floats,
    next_values: Floats,
    choosing_values: Floats,
    actions: Ints,
    rewards: Floats,
    discounts: Floats,
    weights: Floats,
) -> tuple[float, Floats]:
    """The weighted mean loss of the one-step errors, and its derivative by each action value."""
    steps, batch = actions.shape
    d_values = np.zeros((steps, batch, values.shape[2]), np.float32)
    loss = total_weight = 0.0
    for t in range(steps):
        for b in range(batch):
            total_weight += weights[t, b]
    for t in range(steps):
        for b in range(batch):
            action, share = actions[t, b], weights[t, b] / total_weight
            if not 0 <= action < values.shape[2]:
                raise ValueError("The replay buffer holds an action outside the action space.")
            future = next_values[t, b, _best(choosing_values[t, b])]
            error = values[t, b, action] - rewards[t, b] - discounts[t, b] * future
            slope = 1.0 if error > 1 else -1.0 if error < -1 else error
            loss += share * slope * (error - slope / 2)
            d_values[t, b, action] = share * slope
    return loss, d_values


@subroutine
def _step_backward(
    gates: Floats, d_drive: Floats, rows: Ints, c: Floats, new_c: Floats, d_h: Floats, d_c: Floats
) -> None:
    """`gates` become derivatives by their inputs, and `d_c` moves a step back."""
    n = c.shape[1]
    for b in range(len(c)):
        gate, d_driven = gates[b], d_drive[rows[b]]
        keep, candidate, output = gate[n:], gate[2 * n :], gate[3 * n :]
        for j in range(n):
            squashed, o = tanh(new_c[b, j]), output[j]
            d_c[b, j] += d_h[b, j] * o * (ONE - squashed * squashed)
            output[j] = d_h[b, j] * squashed * o * (ONE - o)
        for j in range(n):
            i, g = gate[j], candidate[j]
            gate[j], candidate[j] = d_c[b, j] * g * i * (ONE - i), d_c[b, j] * i * (ONE - g * g)
        for j in range(n):
            f = keep[j]
            keep[j] = d_c[b, j] * c[b, j] * f * (ONE - f)
            d_c[b, j] *= f
        for j in range(4 * n):
            d_driven[j] += gate[j]


@kernel
def _backpropagate(
    parameters: Floats,
    layout: Ints,
    index: Ints,
    h: Floats,
    c: Floats,
    gates: Floats,
    activations: list[Floats],
    d_values: Floats,
) -> Floats:
    """The gradient, from what `_unroll` returned for the learning steps. It overwrites `gates`."""
    (steps, batch, n_actions), hidden = d_values.shape, h.shape[2]
    rows, gradient = steps * batch, np.zeros(len(parameters), np.float32)
    d_out = d_values.reshape(rows, n_actions)
    _write_gradient(gradient, layout[HEAD], h[1 : steps + 1].reshape(rows, hidden), d_out)
    d_h = np.zeros((steps, batch, hidden), np.float32)
    add_product(d_h.reshape(rows, hidden), d_out, _weights(parameters, layout[HEAD]))
    d_c = np.zeros((batch, hidden), np.float32)
    d_drive = np.zeros((len(activations[0]), 4 * hidden), np.float32)
    for t in range(steps - 1, -1, -1):
        _step_backward(gates[t], d_drive, index[t], c[t], c[t + 1], d_h[t], d_c)
        if t > 0:
            add_product(d_h[t - 1], gates[t], _weights(parameters, layout[RECURRENT_MAP]))
    d_out = gates[:steps].reshape(rows, 4 * hidden)
    _write_gradient(gradient, layout[RECURRENT_MAP], h[:steps].reshape(rows, hidden), d_out)

    d_out = d_drive
    for depth in range(len(activations) - 1, -1, -1):
        x = activations[depth]
        _write_gradient(gradient, layout[depth], x, d_out)
        if depth > 0:
            d_above, d_out = d_out, np.zeros((len(x), x.shape[1]), np.float32)
            add_product(d_out, d_above, _weights(parameters, layout[depth]))
            for row in range(x.shape[0]):
                for j in range(x.shape[1]):
                    d_out[row, j] = d_out[row, j] if x[row, j] > 0 else ZERO
    return gradient


@kernel
def loss_and_gradient(
    online: Floats,
    target: Floats,
    layout: Ints,
    inputs: Floats,
    index: Ints,
    waiting: Bools,
    memory: Floats,
    next_memory: Floats,
    actions: Ints,
    rewards: Floats,
    discounts: Floats,
    weights: Floats,
    double_q: bool,
) -> tuple[float, Floats]:
    """What `losses.sequence_loss` and its `backward` compute."""
    first = len(waiting)
    next_values = _unroll(target, layout, inputs, index[1:], waiting, next_memory)[0][first:]
    values, memories, gates, activations = _unroll(
        online, layout, inputs, index if double_q else index[:-1], waiting, memory
    )
    choosing = values[first + 1 :] if double_q else next_values
    loss, d_values = _huber_loss(
        values[first:], next_values, choosing, actions, rewards, discounts, weights
    )
    h, c = memories[0][first:], memories[1][first:]
    return loss, _backpropagate(
        online, layout, index[first:], h, c, gates[first:], activations, d_values
    )


@subroutine
def adam_step(
    parameters: Floats,
    gradient: Floats,
    moments: Floats,
    counts: Array,
    settings: tuple[float, float, float, float, float],
) -> None:
    """Clip the gradient's norm and take a step. `counts` holds each parameter's steps so far."""
    learning_rate, beta_1, beta_2, epsilon, max_norm = settings
    for k in range(len(counts)):
        counts[k] += 1
    squared_norm = ZERO
    for i in range(len(gradient)):
        squared_norm += gradient[i] * gradient[i]
    shrink = max_norm / (np.sqrt(squared_norm) + 1e-6)
    clip = np.float32(shrink if shrink < 1 else 1.0)
    step_size = np.float32(learning_rate / (1 - beta_1 ** counts[0]))
    unbias = np.float32(1 / np.sqrt(1 - beta_2 ** counts[0]))
    rate_1, rate_2, floor = np.float32(1 - beta_1), np.float32(1 - beta_2), np.float32(epsilon)
    means, squares = moments[0], moments[1]
    for i in range(len(gradient)):
        slope = clip * gradient[i]
        mean = means[i] + rate_1 * (slope - means[i])
        square = squares[i] + rate_2 * (slope * slope - squares[i])
        means[i] = mean = ZERO if abs(mean) < _NEGLIGIBLE else mean
        squares[i] = square = ZERO if square < _NEGLIGIBLE else square
        parameters[i] -= step_size * mean / (np.sqrt(square) * unbias + floor)
