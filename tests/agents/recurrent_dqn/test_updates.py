"""The loss against its definition, and the compiled kernels against torch."""

import copy
import functools
from collections import OrderedDict
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from torch import nn
from torch.nn.functional import smooth_l1_loss
from torch.nn.utils import parametrizations, prune
from torch.optim import optimizer as optimizers

from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.agents.recurrent_dqn import MlpLstmPolicy
from autonomy_gym.agents.recurrent_dqn.compiled import arithmetic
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


def doubled(function):
    return functools.wraps(function)(lambda *args: 2 * function(*args))


def clamp(optimizer, *_):
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.data.clamp_(-0.5, 0.5)


def new_optimizer(policy, kind=torch.optim.Adam, parameters=None):
    policy.optimizer = kind(parameters or policy.q_net.parameters(), lr=1e-3)


def head_state(policy):
    return policy.optimizer.state[policy.q_net.head.bias]


class DoubledLinear(nn.Linear):
    forward = doubled(nn.Linear.forward)


class ForgetfulPolicy(MlpLstmPolicy):
    def forward(self, obs, memory):
        return super().forward(obs, (0 * memory[0], memory[1]))


class SignAdam(torch.optim.Adam):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.grad.sign_()
        super().step()


# After these the kernels still apply.
HARMLESS_CHANGES = {
    "new values": lambda p: p.load_from_vector(p.parameters_to_vector() / 2),
    "new optimizer": new_optimizer,
    "new head": lambda p: (setattr(p.q_net, "head", nn.Linear(9, 2)), new_optimizer(p)),
    "new target": lambda p: setattr(p, "q_net_target", copy.deepcopy(p.q_net)),
    "betas": lambda p: p.optimizer.param_groups[0].update(betas=(0.5, 0.6), eps=1e-2),
    "state cleared": lambda p: p.optimizer.state.clear(),
    "state reloaded": lambda p: p.optimizer.load_state_dict(
        copy.deepcopy(p.optimizer.state_dict())
    ),
    "moment replaced": lambda p: head_state(p).update(exp_avg=torch.ones(2)),
    "moment's data replaced": lambda p: setattr(head_state(p)["exp_avg"], "data", torch.ones(2)),
    "moment zeroed": lambda p: head_state(p)["exp_avg"].zero_(),
    "hook removed": lambda p: p.q_net.head.register_forward_hook(lambda *_: None).remove(),
}
OTHER_CHANGES = {
    "gradient hook": lambda p: p.q_net.head.weight.register_hook(lambda g: 0 * g),
    "late gradient hook": lambda p: p.q_net.head.bias.register_post_accumulate_grad_hook(
        lambda bias: setattr(bias, "grad", -bias.grad)
    ),
    "forward hook": lambda p: p.q_net.encoder.register_forward_hook(lambda _, __, out: 2 * out),
    "hook in a new table": lambda p: (
        setattr(p.q_net.head, "_forward_hooks", OrderedDict()),
        p.predict(0),
        p.q_net.head.register_forward_hook(lambda _, __, out: 2 * out),
    ),
    "hook put in its table": lambda p: p.q_net.head._forward_hooks.update(
        {-1: lambda _, __, out: 2 * out}
    ),
    "target's hook": lambda p: p.q_net_target.head.register_forward_hook(lambda _, __, out: -out),
    "backward hook": lambda p: p.q_net.head.register_full_backward_pre_hook(
        lambda _, g: (2 * g[0],)
    ),
    "policy's hook": lambda p: p.register_forward_pre_hook(lambda _, args: (0 * args[0], args[1])),
    "optimizer hook": lambda p: p.optimizer.register_step_post_hook(clamp),
    "one state dropped": lambda p: p.optimizer.state.pop(p.q_net.head.bias),
    "one count zeroed": lambda p: head_state(p)["step"].zero_(),
    "weight decay": lambda p: p.optimizer.param_groups[0].update(weight_decay=0.1),
    "two groups": lambda p: new_optimizer(
        p,
        parameters=[
            {"params": p.q_net.lstm.parameters(), "eps": 1},
            {"params": p.q_net.head.parameters()},
        ],
    ),
    "optimizer subclass": lambda p: new_optimizer(p, SignAdam),
    "patched step": lambda p: setattr(p.optimizer, "step", lambda: None),
    "frozen": lambda p: p.q_net.head.bias.requires_grad_(False),
    "parameter replaced": lambda p: setattr(p.q_net.head, "bias", nn.Parameter(torch.ones(2))),
    "activation": lambda p: p.q_net.encoder.__setitem__(1, nn.Tanh()),
    "layer added": lambda p: p.q_net.encoder.append(nn.Tanh()),
    "layer shared with target": lambda p: setattr(p.q_net_target, "head", p.q_net.head),
    "memory shared with target": lambda p: setattr(
        p.q_net_target.head.bias, "data", p.q_net.head.bias.data
    ),
    "shared between processes": lambda p: p.share_memory(),
    "parametrization": lambda p: parametrizations.weight_norm(p.q_net.encoder[0]),
    "pruned": lambda p: prune.l1_unstructured(p.q_net.head, "weight", 0.5),
    "patched layer": lambda p: setattr(p.q_net.head, "forward", doubled(p.q_net.head.forward)),
    "patched network": lambda p: setattr(p.q_net, "encode", doubled(p.q_net.encode)),
    "layer subclass": lambda p: setattr(p.q_net.encoder[0], "__class__", DoubledLinear),
    "policy subclass": lambda p: setattr(p, "__class__", ForgetfulPolicy),
    "torch.compile": lambda p: p.q_net.head.compile(backend="eager"),
}
GLOBAL_CHANGES = {
    "module hook": lambda: nn.modules.module.register_module_forward_hook(
        lambda module, _, out: 2 * out if isinstance(module, nn.ReLU) else out
    ),
    "optimizer hook": lambda: optimizers.register_optimizer_step_post_hook(clamp),
    "patched class": lambda: mock.patch.object(nn.ReLU, "forward", doubled(nn.ReLU.forward)),
    "patched optimizer class": lambda: mock.patch.object(torch.optim.Adam, "step"),
}


def trained_pair():
    fast, slow = agent(), agent(compiled=False)
    assert_trains_like_torch(fast, slow, steps=1)
    assert_acts_like_torch(fast, slow)
    return fast, slow


def assert_acts_like_torch(fast, slow):
    state = fast.initial_state(3)
    memories = [model.predict(np.arange(3), state)[1] for model in (fast, slow)]
    np.testing.assert_allclose(*memories, atol=1e-3)


def used_kernels(model):
    return all(parameter.grad is None for parameter in model.policy.parameters())


@pytest.mark.parametrize("name", HARMLESS_CHANGES | OTHER_CHANGES)
def test_a_changed_policy_acts_and_trains_as_in_torch(name):
    fast, slow = trained_pair()
    for model in (fast, slow):
        torch.manual_seed(0)
        (HARMLESS_CHANGES | OTHER_CHANGES)[name](model.policy)
    assert_acts_like_torch(fast, slow)
    assert_trains_like_torch(fast, slow)
    assert used_kernels(fast) == (name in HARMLESS_CHANGES)


@pytest.mark.parametrize("name", GLOBAL_CHANGES)
def test_a_change_to_torch_is_followed_while_it_lasts(name):
    fast, slow = trained_pair()
    with GLOBAL_CHANGES[name]():
        assert_acts_like_torch(fast, slow)
        assert_trains_like_torch(fast, slow)
    fast.policy.zero_grad()
    assert_trains_like_torch(fast, slow)
    assert used_kernels(fast)


@pytest.mark.parametrize(
    "replace",
    [copy.deepcopy, lambda policy: torch.compile(policy, backend="eager")],
    ids=["deepcopy", "torch.compile"],
)
def test_a_replaced_policy_trains_as_in_torch(replace):
    fast, slow = trained_pair()
    fast.policy, slow.policy = replace(fast.policy), replace(slow.policy)
    assert_acts_like_torch(fast, slow)
    assert_trains_like_torch(fast, slow)


def test_acting_under_autocast_is_left_to_torch():
    fast, slow = trained_pair()
    fast.policy.load_state_dict(slow.policy.state_dict())
    state = fast.initial_state(3)
    precise = fast.predict(np.arange(3), state)[1]
    with torch.autocast("cpu"):
        rounded = [model.predict(np.arange(3), state)[1] for model in (fast, slow)]
    np.testing.assert_array_equal(*rounded)
    assert not np.allclose(rounded[0], precise, atol=1e-5)


def test_a_view_of_a_parameter_follows_training():
    model = RecurrentDQN("MlpLstmPolicy", pattern(), learning_starts=10, device="cpu")
    views = model.policy.state_dict()
    model.learn(20)
    model.q_net.register_forward_hook(lambda *_: None).remove()
    model.learn(20)
    assert used_kernels(model)
    torch.testing.assert_close(views, model.policy.state_dict(), rtol=0, atol=0)


def test_acting_in_inference_mode_leaves_the_network_trainable():
    fast, slow = trained_pair()
    fast.policy = copy.deepcopy(fast.policy)
    with torch.inference_mode():
        assert_acts_like_torch(fast, slow)
    fast.policy.compiled = False
    assert_trains_like_torch(fast, slow)


def test_tanh_is_exact_to_single_precision():
    x = np.float32([*np.linspace(-12, 12, 4001), 1e-20, 1e30, -np.inf, np.nan])
    np.testing.assert_allclose([arithmetic.tanh(v) for v in x], np.tanh(x.astype(float)), rtol=5e-7)
