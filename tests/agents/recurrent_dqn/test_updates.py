"""The loss against its definition, and the compiled kernels against torch."""

import copy

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from torch.nn.functional import smooth_l1_loss

from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.agents.recurrent_dqn import arithmetic
from autonomy_gym.agents.recurrent_dqn.losses import sequence_loss


def pattern():
    return gym.make("autonomy_gym/RepeatingPattern-v0", max_episode_steps=7)


def viewed(space, view):
    return lambda: TransformObservation(pattern(), view, space)


ENVS = {
    "discrete": pattern,
    "box": lambda: gym.make("CartPole-v1", max_episode_steps=20),
    "large discrete": viewed(spaces.Discrete(300), lambda o: 100 * o),
    "multi-discrete": viewed(spaces.MultiDiscrete([3, 2]), lambda o: np.array([o, o > 0])),
    "dict": viewed(
        spaces.Dict(a=spaces.Discrete(3), b=spaces.Box(0, 2, (2,))),
        lambda o: {"a": o, "b": np.float32([o, 1])},
    ),
}


def agent(env="discrete", *, compiled=True, policy_kwargs=(), **settings):
    """It has 100 steps in its buffer, no update yet, and a target unlike its online network."""
    network = {"lstm_hidden_size": 9, "net_arch": [7, 6], "initial_memory": "normal"}
    model = RecurrentDQN(
        "MultiInputLstmPolicy" if env == "dict" else "MlpLstmPolicy",
        ENVS[env](),
        **{"batch_size": 5, "learning_starts": 100, "seed": 0, "device": "cpu", **settings},
        policy_kwargs={**network, "compiled": compiled, **dict(policy_kwargs)},
    ).learn(100)
    with torch.no_grad():
        for parameter in model.policy.parameters():
            parameter += torch.randn_like(parameter) / 2
    return model


def one_batch(model):
    length, burn_in, rng = model.sequence_length, model.burn_in, np.random.default_rng(0)
    return next(
        model.replay_buffer.sample_sequences(
            1, 20, length=length, burn_in=burn_in, gamma=model.gamma, rng=rng
        )
    )


def values(network, observation, memory):
    q, memory = network(torch.as_tensor(observation)[None], tuple(memory))
    return q[0], memory


def test_one_step_with_plain_targets_is_dqn_on_stored_memories():
    model = agent(sequence_length=1, burn_in=0, double_q=False)
    batch, errors = one_batch(model), []
    for b in range(20):
        z, next_z = (torch.as_tensor(m[b])[:, :, None] for m in (batch.memory, batch.next_memory))
        o, next_o = batch.observations[:, b]
        future = values(model.q_net_target, next_o, next_z)[0].max()
        target = batch.rewards[0, b] + model.gamma * future
        errors.append(smooth_l1_loss(values(model.q_net, o, z)[0][batch.actions[0, b]], target))
    loss = sequence_loss(model.q_net, model.q_net_target, batch, double_q=False)
    assert loss.item() == pytest.approx(torch.stack(errors).mean().item(), rel=1e-5)


def test_double_q_with_burn_in_equals_a_loop_over_single_steps():
    model = agent("box", sequence_length=14, burn_in=3, policy_kwargs={"n_lstm_layers": 2})
    batch, errors = one_batch(model), []
    assert batch.waiting.any()
    assert not batch.weights.all()
    assert not batch.discounts.all()
    for b in range(20):
        z, next_z = (torch.as_tensor(m[b])[:, :, None] for m in (batch.memory, batch.next_memory))
        for t in range(batch.waiting[:, b].sum() - 3, int(batch.weights[:, b].sum())):
            o, next_o = batch.observations[t + 3 : t + 5, b]
            q, z = values(model.q_net, o, z)
            future, next_z = values(model.q_net_target, next_o, next_z)
            if t < 0:
                z = [part.detach() for part in z]
                continue
            chosen = values(model.q_net, next_o, z)[0].argmax()
            target = batch.rewards[t, b] + batch.discounts[t, b] * future[chosen].detach()
            errors.append(smooth_l1_loss(q[batch.actions[t, b]], target))
    parameters = list(model.q_net.parameters())
    loss = sequence_loss(model.q_net, model.q_net_target, batch, double_q=True)
    torch.testing.assert_close(
        torch.autograd.grad(loss, parameters),
        torch.autograd.grad(torch.stack(errors).mean(), parameters),
    )


def assert_trains_like_torch(fast, slow, steps=4):
    for model in (fast, slow):
        model.train(steps, model.batch_size)
    losses = [model.logger.name_to_value["train/loss"] for model in (fast, slow)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    # Adam's first moment is the gradient, so this checks its scale, which the step hides.
    states = [model.policy.optimizer.state_dict()["state"] for model in (fast, slow)]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-6)
    torch.testing.assert_close(
        fast.policy.state_dict(), slow.policy.state_dict(), rtol=0, atol=5e-5
    )


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        *((env, {"sequence_length": 9, "burn_in": 3}) for env in ENVS),
        ("discrete", {"sequence_length": 1, "burn_in": 0, "double_q": False}),
        ("box", {"sequence_length": 4, "double_q": False, "max_grad_norm": 0.01}),
        ("box", {"batch_size": 1, "sequence_length": 1, "policy_kwargs": {"net_arch": []}}),
        ("box", {"policy_kwargs": {"optimizer_kwargs": {"betas": (0.5, 0.9), "eps": 1e-3}}}),
    ],
)
def test_the_kernels_equal_autograd_and_adam(env, settings):
    fast, slow = (agent(env, compiled=compiled, **settings) for compiled in (True, False))
    np.testing.assert_allclose(fast.replay_buffer.memories, slow.replay_buffer.memories, atol=1e-5)
    assert_trains_like_torch(fast, slow)
    assert all(parameter.grad is None for parameter in fast.q_net.parameters())
    assert all(parameter.grad is not None for parameter in slow.q_net.parameters())


def test_either_route_continues_where_the_other_stopped():
    mixed, slow = agent(), agent(compiled=False)
    for compiled in (False, True, False, True):
        mixed.policy.compiled = compiled
        assert_trains_like_torch(mixed, slow, steps=2)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.policy.load_from_vector(model.policy.parameters_to_vector() / 2),
        lambda model: model.set_parameters(copy.deepcopy(model.get_parameters())),
        lambda model: model.q_net.head.bias.requires_grad_(False),
        lambda model: model.q_net.encoder.__setitem__(1, torch.nn.Tanh()),
        lambda model: model.q_net.head.register_forward_hook(lambda _, __, out: 2 * out),
        lambda model: model.policy.optimizer.param_groups[0].update(weight_decay=0.1),
        lambda model: setattr(model, "policy", copy.deepcopy(model.policy)),
    ],
)
def test_the_kernels_notice_changes_to_the_network(change):
    fast, slow = agent(), agent(compiled=False)
    assert_trains_like_torch(fast, slow, steps=1)
    change(fast)
    change(slow)
    assert_trains_like_torch(fast, slow)


def test_tanh_is_exact_to_single_precision():
    x = np.float32([*np.linspace(-12, 12, 4001), 1e-20, 1e30, -np.inf, np.nan])
    np.testing.assert_allclose([arithmetic.tanh(v) for v in x], np.tanh(x.astype(float)), rtol=5e-7)
