"""MemoryPolicy against the stock policy, and every cell in both algorithms."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.env_util import make_vec_env

import autonomy_gym as ag
from autonomy_gym.agents import MemoryPolicy, RecurrentDQN
from autonomy_gym.agents.loading import load_model
from autonomy_gym.agents.recurrent_dqn.losses import sequence_loss
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.experiments.presets import build_model
from tests.agents.own_cells import CELLS
from tests.support import T_MAZE, RandomEnv, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")

VECTOR, IMAGE = spaces.Box(-1, 1, (4,)), spaces.Box(0, 255, (36, 36, 1), np.uint8)
SMALL_CNN = {"features_extractor_kwargs": {"features_dim": 8}}
by_cell = pytest.mark.parametrize("cell", CELLS)


def random_envs(observations=VECTOR, actions=None):
    def make():
        return RandomEnv(observations, actions, length=lambda rng: rng.integers(1, 12))

    return make_vec_env(make, 2)


def ppo(cell, env=None, **options):
    network = {**CELLS[cell][0], **options}
    return small_lstm(env or random_envs(), policy=MemoryPolicy, policy_kwargs=network)


def dqn(cell, env=None, **options):
    network = {"lstm_hidden_size": 8, "net_arch": [4], **CELLS[cell][0], **options}
    settings = {"learning_starts": 16, "batch_size": 4, "sequence_length": 5, "buffer_size": 200}
    return RecurrentDQN(
        "MlpLstmPolicy", env or random_envs(), policy_kwargs=network, seed=0, **settings
    )


by_algorithm = pytest.mark.parametrize("build", [ppo, dqn])


@pytest.mark.parametrize(
    ("stock", "observations", "actions", "network", "options"),
    [
        ("Mlp", spaces.Discrete(3), None, {}, {}),
        ("Mlp", VECTOR, None, {"n_lstm_layers": 2, "net_arch": {"pi": [5], "vf": [6]}}, {}),
        ("Mlp", VECTOR, None, {"shared_lstm": True, "enable_critic_lstm": False}, {}),
        ("Mlp", VECTOR, spaces.MultiDiscrete([2, 3]), {"enable_critic_lstm": False}, {}),
        ("Mlp", VECTOR, spaces.Box(-1, 1, (2,)), {"log_std_init": -1}, {"use_sde": True}),
        (
            "Mlp",
            VECTOR,
            None,
            {"optimizer_class": th.optim.SGD, "lstm_kwargs": {"bias": False}},
            {},
        ),
        ("Cnn", IMAGE, None, {"share_features_extractor": False, **SMALL_CNN}, {}),
        ("MultiInput", spaces.Dict(a=VECTOR, b=spaces.Discrete(3)), None, {}, {}),
    ],
)
def test_the_lstm_learns_the_stock_policys_weights(stock, observations, actions, network, options):
    options = {"policy_kwargs": network, "batch_size": 24, "n_epochs": 2, **options}
    theirs, ours = (
        small_lstm(random_envs(observations, actions), policy=policy, **options)
        .learn(128)
        .policy.state_dict()
        for policy in (f"{stock}LstmPolicy", MemoryPolicy)
    )
    # One step of Adam moves a weight by 3e-4.
    th.testing.assert_close(ours, theirs, rtol=0, atol=3e-6)


def test_a_training_batch_takes_one_call_of_the_cell():
    model, lengths = ppo("lstm").learn(64), []
    model.policy.lstm_actor.register_forward_hook(lambda _, x, y: lengths.append(len(x[0])))
    model.train()
    assert len(lengths) == 2
    assert min(lengths) > 1


def batched_log_probs(policy, observations, starts, memory=None):
    """Of action 0, from the pass that training makes, for arrays (lane, time, ...)."""
    n_layers, _, n_units = policy.lstm_hidden_state_shape
    memory = memory or tuple(th.zeros(2, n_layers, len(starts), n_units))
    flat, flags = observations.flatten(0, 1), th.as_tensor(starts).flatten().float()
    _, log_probs, _ = policy.evaluate_actions(flat, 0 * flags, RNNStates(memory, memory), flags)
    return log_probs.reshape(starts.shape)


@by_cell
def test_nothing_leaks_across_a_start_from_the_future_or_between_lanes(cell):
    policy = ppo(cell).policy
    observations, starts = th.randn(2, 8, 4), np.zeros((2, 8), bool)
    starts[0, [0, 3, 7]] = starts[1, [0, 4]] = True
    n_layers, _, n_units = policy.lstm_hidden_state_shape
    spoiled = tuple(th.full((2, n_layers, 2, n_units), th.nan))
    slopes = th.autograd.functional.jacobian(
        lambda x: batched_log_probs(policy, x, starts, spoiled), observations
    )
    episodes, times = starts.ravel().cumsum(), np.arange(16)
    may_read = (episodes[:, None] == episodes) & (times[:, None] >= times)
    assert np.array_equal(slopes.abs().sum(-1).reshape(16, 16) != 0, may_read)


@by_cell
def test_acting_step_by_step_equals_the_batched_pass(cell):
    policy = ppo(cell, ortho_init=False).policy
    observations, starts = th.randn(5, 14, 4), np.random.default_rng(0).random((5, 14)) < 0.1
    state, stepped = None, []
    for t in range(14):
        _, state = policy.predict(observations[:, t].numpy(), state, starts[:, t])
        stepped.append(policy.action_dist.log_prob(th.zeros(5)))
    th.testing.assert_close(th.stack(stepped, 1), batched_log_probs(policy, observations, starts))


@by_cell
def test_training_sees_the_probabilities_and_values_that_were_acted_on(cell):
    model = small_lstm(
        random_envs(), policy=MemoryPolicy, policy_kwargs=CELLS[cell][0], learning_rate=0
    ).learn(128)
    for batch in model.rollout_buffer.get(20):
        values, log_probs, _ = model.policy.evaluate_actions(
            batch.observations, batch.actions.flatten(), batch.lstm_states, batch.episode_starts
        )
        real = batch.mask > 0
        th.testing.assert_close(log_probs[real], batch.old_log_prob[real])
        th.testing.assert_close(values.flatten()[real], batch.old_values[real])


@by_cell
def test_the_dqns_loss_is_that_of_acting_step_by_step(cell):
    """With untrained weights, stored memories and burn-in must lead to the values of acting."""
    model = dqn(cell, RandomEnv(VECTOR, length=12))
    model.learning_starts = 100
    buffer, network = model.learn(12).replay_buffer, model.q_net
    memory, values = tuple(th.as_tensor(buffer.memories[0, 0, :, :, None])), []
    assert not any(part.any() for part in memory)
    for observation in buffer.observations[:12]:
        step, memory = network(th.as_tensor(observation), memory)
        values.append(step[0])
    taken = th.stack(values)[range(12), buffer.actions[:12].ravel()]
    errors = th.nn.functional.smooth_l1_loss(
        taken, th.tensor(buffer.rewards[:12, 0]), reduction="none"
    )
    rng = np.random.default_rng(0)
    for batch in buffer.sample_sequences(8, 1, length=3, burn_in=2, gamma=0, rng=rng):
        [first] = np.flatnonzero((buffer.observations[:, 0] == batch.observations[2]).all(1))
        loss = sequence_loss(network, model.q_net_target, batch, double_q=True)
        th.testing.assert_close(loss, errors[first : first + 3].mean())


@by_cell
@by_algorithm
def test_the_state_is_the_cells_own(build, cell):
    model, observations = build(cell), np.random.default_rng(0).random((5, 4), np.float32)
    _, first = model.predict(observations)
    assert [part.shape for part in first] == CELLS[cell][1]
    _, second = model.predict(observations, first, np.array([1, 0, 0, 1, 0], bool))
    before, after = (
        np.hstack([p.swapaxes(0, 1).reshape(5, -1) for p in s]) for s in (first, second)
    )
    assert (before == after).all(axis=1).tolist() == [True, False, False, True, False]

    whole, hidden = (
        ag.record_trajectories(model, None, 100, agent_state=choice).memory
        for choice in ("memory", "hidden")
    )
    assert whole.shape[1] == before.shape[1]
    assert hidden.shape[1] == 8
    # Only attention's marks may be constant.
    assert (whole.std(axis=0) > 0).all() or cell == "attention"
    with pytest.raises(ValueError, match="state must be"):
        model.predict(observations[:2], first)


@by_cell
@by_algorithm
def test_saving_and_loading(build, cell, tmp_path):
    model, observations = build(cell).learn(64), np.random.default_rng(0).random((5, 4))
    model.save(tmp_path / "model.zip")
    model.policy.save(tmp_path / "policy")
    loaded = load_model(tmp_path / "model.zip")
    assert type(loaded) is type(model)
    _, state = model.predict(observations)
    expected = model.predict(observations, state, deterministic=True)
    for other in (loaded, type(model.policy).load(tmp_path / "policy")):
        np.testing.assert_equal(other.predict(observations, state, deterministic=True), expected)
    resumed = type(model).load(tmp_path / "model.zip", random_envs()).learn(64)
    assert not same_weights(resumed, model)


@by_cell
@pytest.mark.parametrize(
    ("space", "extractor", "options"),
    [
        (spaces.MultiDiscrete([2, 3]), "FlattenExtractor", {}),
        (spaces.Box(0, 255, (7, 7, 3), np.uint8), "FlattenExtractor", {}),
        (IMAGE, "NatureCNN", SMALL_CNN),
        (
            spaces.Dict(a=spaces.MultiBinary(2), b=spaces.MultiDiscrete([2, 3])),
            "CombinedExtractor",
            {},
        ),
    ],
)
def test_every_kind_of_observation_is_learned_from(cell, space, extractor, options):
    untrained, model = (ppo(cell, random_envs(space), **options) for _ in range(2))
    assert type(model.policy.features_extractor).__name__ == extractor
    model.learn(64)
    pairs = zip(*(m.policy.lstm_actor.parameters() for m in (untrained, model)), strict=True)
    assert not any(th.equal(*pair) for pair in pairs)
    action, state = model.predict(space.sample())
    assert model.predict(space.sample(), state)[0].shape == action.shape == ()


def test_the_dqn_reads_multi_discrete_observations_with_no_layer_between():
    model = dqn("gru", random_envs(spaces.MultiDiscrete([2, 3])), net_arch=[]).learn(32)
    assert model.q_net.lstm.input_size == 5


@by_cell
def test_the_quick_route_of_measuring_equals_predict(cell):
    model = ppo(cell, T_MAZE, ortho_init=False)

    class Plain:
        predict, initial_state = model.policy.predict, model.policy.initial_state

    quick, plain = (ag.record_trajectories(agent, T_MAZE, 100) for agent in (model, Plain))
    np.testing.assert_allclose(quick.memory, plain.memory, atol=1e-6)


@pytest.mark.parametrize(("build", "cell"), [(ppo, "attention"), (ppo, "own"), (dqn, "gru")])
@pytest.mark.parametrize("source", ["rollouts", "training"])
def test_the_callback_leaves_training_alone(build, cell, source):
    callback = AutonomyCallback(eval_freq=96, n_steps=120, source=source, agent_state="hidden")
    assert same_weights(build(cell, T_MAZE).learn(96, callback), build(cell, T_MAZE).learn(96))
    assert callback.results[-1].measures.agent_state == "hidden"
    assert callback.results[-1].behavior is not None


@pytest.mark.parametrize("cell", ["gru", "attention"])
def test_every_analysis_finds_the_cue_of_a_solved_t_maze(cell):
    settings = {"cell": cell, "n_envs": 8, **({"window": 6} if cell == "attention" else {})}
    model = build_model(T_MAZE, {"length": 3}, agent_settings=settings).learn(3_000)
    reliance = ag.memory_reliance(model, None, n_steps=1_200)
    # A swapped memory holds the wrong cue half the time, and a wrong turn costs 2.
    assert reliance.return_drop == pytest.approx(1, abs=0.25)
    assert reliance.peak_action_shift == pytest.approx(0.5, abs=0.15)
    assert ag.memory_reliance(model, None, 1_200, intervention="reset").return_drop > 0.5
    assert ag.memory_content(model, None, n_steps=1_200).verdict["cue"] == "used"
    assert ag.extract_machine(model, None, keep="return").n_states == 2


def test_attentions_state_holds_the_whole_history_of_a_short_t_maze():
    """Its states are the empty one and the pairs of a cue and a place, and each tells the last."""
    measures = ag.measure(ppo("attention", T_MAZE, window=12), T_MAZE, n_steps=1_100)
    assert measures.a_star == pytest.approx(np.log2(11) + 10 / 11, abs=0.02)
    assert measures.a_m == pytest.approx(0, abs=0.02)


def test_a_buffer_whose_memories_will_not_fit_warns(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**9))
    with pytest.warns(UserWarning, match="will take 1.6 GB"):
        RecurrentDQN("MlpLstmPolicy", T_MAZE, policy_kwargs={"cell": "attention"})


def test_contradicting_options_are_refused():
    with pytest.raises(ValueError, match="needs enable_critic_lstm=False"):
        RecurrentPPO(MemoryPolicy, T_MAZE, policy_kwargs={"shared_lstm": True})
