import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import FlattenObservation, FrameStackObservation
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from scipy.stats import entropy
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from autonomy_gym import exact
from autonomy_gym.analysis.empowerment import lookahead
from autonomy_gym.callbacks import EmpowermentCallback
from autonomy_gym.wrappers import IntrinsicReward

ROOM = "S..\n.#.\n..."
SMALL = {"n_steps": 32, "batch_size": 32, "n_epochs": 1, "seed": 0, "device": "cpu"}
LSTM = {"policy_kwargs": {"lstm_hidden_size": 8, "net_arch": []}, **SMALL}


def maze(steps=20, layout=ROOM, **settings):
    return gym.make("autonomy_gym/Maze-v0", max_episode_steps=steps, layout=layout, **settings)


class Opaque(gym.Wrapper):
    """Hides the model, as any wrapper with a `step` of its own does."""

    def step(self, action):
        return self.env.step(action)


def measured(model, **options):
    callback = EmpowermentCallback(**{"n_steps": 400} | options)
    model.learn(0, callback=callback)
    return {tag.split("/")[1]: value for tag, value in callback.results[0].values.items()}


def opinionated(model, scale=150):
    """A new policy is all but uniform. Give it preferences that depend on what it has seen."""
    with torch.no_grad():
        model.policy.action_net.weight *= scale
    return model


def odds_after(model, history):
    """A policy's action probabilities after some observations, from SB3's own code."""
    policy, observations = model.policy, torch.tensor(history)
    with torch.no_grad():
        if isinstance(model, RecurrentPPO):
            zeros = torch.zeros(policy.lstm_hidden_state_shape)
            found = policy.get_distribution(observations, (zeros, zeros), 0.0 * observations)[0]
        else:
            found = policy.get_distribution(observations)
    return found.distribution.probs[-1].double().numpy()


def used_by_enumeration(model, env, horizon):
    """I(a; x) from state 0, summing over every path of the closed loop."""
    table = env.unwrapped.model
    steps = table.transitions().toarray().reshape(table.n_states, 5, -1)
    shows = table.observations.toarray()
    weights = np.zeros((5,) * horizon)

    def follow(state, history, actions, mass):
        for action, odds in enumerate(odds_after(model, history)):
            if len(actions) + 1 == horizon:
                weights[(*actions, action)] += mass * odds
                continue
            joint = steps[state, action][:, None] * shows
            for after, seen in np.argwhere(joint):
                share = mass * odds * joint[after, seen]
                follow(after, [*history, seen], (*actions, action), share)

    follow(0, [0], (), 1.0)
    rows = []
    for actions in itertools.product(range(5), repeat=horizon):
        rows.append(
            np.linalg.multi_dot([np.eye(table.n_states)[0], *steps.swapaxes(0, 1)[[*actions]]])
        )
    weights = weights.ravel() / weights.sum()
    return entropy(weights @ rows, base=2) - weights @ entropy(rows, base=2, axis=1)


@pytest.mark.parametrize("recurrent", [False, True])
def test_values_match_an_enumeration_of_the_closed_loop(recurrent):
    env = maze(steps=1, slip_prob=0.2)  # Only the start is ever visited.
    model = (
        RecurrentPPO("MlpLstmPolicy", env, **LSTM) if recurrent else PPO("MlpPolicy", env, **SMALL)
    )
    values = measured(opinionated(model, 1500 if recurrent else 300), n_steps=10)
    assert values["empowerment"] == pytest.approx(exact.empowerment(env, 3).bits[0])
    assert values["causal_path_entropy"] == pytest.approx(exact.causal_path_entropy(env, 3).bits[0])
    assert values["used"] == pytest.approx(used_by_enumeration(model, env, 3), abs=1e-5)
    assert 0.05 < values["used_share"] < 0.95
    assert "coverage" not in values


def test_thinned_branches_give_nearly_the_same_value(monkeypatch):
    model = opinionated(PPO("MlpPolicy", maze(slip_prob=0.2, sensor_noise=0.2), **SMALL))
    whole = measured(model, horizon=4)["used"]
    monkeypatch.setattr(lookahead, "MAX_BRANCHES", 20_000)
    thinned = measured(model, horizon=4)["used"]
    assert thinned != whole
    assert thinned == pytest.approx(whole, abs=0.02)


@pytest.mark.parametrize("noise", [{}, {"slip_prob": 0.2}, {"sensor_noise": 0.3}])
def test_recorded_observations_stand_in_for_the_models_own(noise):
    plain = opinionated(PPO("MlpPolicy", maze(**noise), **SMALL))
    flat = PPO("MlpPolicy", FlattenObservation(maze(**noise)), **SMALL)
    flat.policy.load_state_dict(plain.policy.state_dict())
    assert measured(flat, n_steps=3000) == pytest.approx(measured(plain, n_steps=3000), abs=0.02)


def stacked():
    flat = make_vec_env(lambda: FlattenObservation(maze(layout="...\n.#.\n...")), 2)
    return opinionated(PPO("MlpPolicy", VecNormalize(VecFrameStack(flat, 3)), **SMALL))


DETERMINISTIC_AGENTS = {
    "feed-forward": lambda: opinionated(PPO("MlpPolicy", maze(layout="...\n..G"), **SMALL)),
    "recurrent": lambda: opinionated(RecurrentPPO("MlpLstmPolicy", maze(layout="...."), **LSTM)),
    "frame stack": stacked,
    "frame stack, learned model": lambda: opinionated(
        PPO("MlpPolicy", Opaque(FrameStackObservation(maze(), 2)), **SMALL)
    ),
}


@pytest.mark.parametrize("agent", DETERMINISTIC_AGENTS)
def test_a_deterministic_policy_uses_nothing_in_a_deterministic_world(agent):
    model = DETERMINISTIC_AGENTS[agent]()
    values = measured(model, deterministic=True, model_steps=300)
    assert values["used"] == 0
    assert values["empowerment"] == values["causal_path_entropy"] > 1
    sampled = measured(model, model_steps=300)
    assert 0.1 < sampled["used"] <= sampled["empowerment"]


def test_a_q_learner_is_greedy_unless_asked_to_explore():
    model = DQN("MlpPolicy", maze(steps=1), buffer_size=10, seed=0, device="cpu")
    model.exploration_rate = 1.0
    assert measured(model, horizon=1, n_steps=10)["used"] == 0
    explores = measured(model, horizon=1, n_steps=10, deterministic=False)
    assert explores["used"] == pytest.approx(entropy([3, 1, 1], base=2))


def test_masked_actions_are_not_counted_as_used():
    env = ActionMasker(maze(steps=1), lambda _: np.array([0, 1, 0, 1, 0], dtype=bool))
    values = measured(MaskablePPO("MlpPolicy", env, **SMALL), horizon=1, n_steps=10)
    assert values["used"] == pytest.approx(1, abs=1e-3)


def test_toy_text_and_sensors_use_the_environments_model():
    lake = gym.make("FrozenLake-v1", max_episode_steps=1)
    values = measured(PPO("MlpPolicy", lake, **SMALL), n_steps=10)
    assert values["empowerment"] == pytest.approx(exact.empowerment(lake, 3).bits[0])
    foggy = IntrinsicReward(maze(steps=1, sensor_noise=0.4))
    values = measured(PPO("MlpPolicy", foggy, **SMALL), n_steps=10, sensor="observation")
    expected = exact.empowerment(foggy, 3, sensor="observation").bits[0]
    assert values["used"] < values["empowerment"] == pytest.approx(expected)


@pytest.mark.parametrize("layout", [ROOM, "S..\n..G"])
def test_a_learned_model_approaches_the_true_one(layout):
    known = measured(PPO("MlpPolicy", maze(layout=layout, slip_prob=0.2), **SMALL))
    learned = measured(PPO("MlpPolicy", Opaque(maze(layout=layout, slip_prob=0.2)), **SMALL))
    assert learned["coverage"] == 1
    assert learned["samples_per_pair"] > 200
    assert {name: learned[name] for name in known} == pytest.approx(known, abs=0.05)


def test_a_thin_sample_shows_in_the_coverage():
    model = PPO("MlpPolicy", Opaque(maze(steps=200, layout="rooms")), **SMALL)
    values = measured(model, model_steps=5, n_steps=50)
    assert values["coverage"] < 0.7
    assert values["samples_per_pair"] <= 1


def test_tuple_states_and_endings_that_repeat_a_state():
    env = FlattenObservation(gym.make("Blackjack-v1"))
    values = measured(PPO("MlpPolicy", env, **SMALL), horizon=1, model_steps=300)
    assert 0 < values["used"] <= values["empowerment"] <= 1


def test_a_continuous_state_needs_a_function_that_coarsens_it():
    model = PPO("MlpPolicy", "CartPole-v1", **SMALL)
    with pytest.raises(ValueError, match=r"looks continuous.*env_state="):
        measured(model, model_steps=30)
    values = measured(model, model_steps=30, env_state=lambda env: np.sign(env.state))
    assert 0 < values["used"] <= values["empowerment"]
    assert values["states"] <= 32


def test_mistakes_in_the_setup_are_raised_at_the_start():
    with pytest.raises(ValueError, match="Discrete action space"):
        measured(PPO("MlpPolicy", "Pendulum-v1", **SMALL))
    with pytest.raises(ValueError, match="largest feasible horizon here is 11"):
        measured(PPO("MlpPolicy", maze(slip_prob=0.1), **SMALL), horizon=20)
    with pytest.raises(ValueError, match="sensor needs"):
        measured(PPO("MlpPolicy", Opaque(maze()), **SMALL), sensor="observation")


@pytest.mark.parametrize("wrap", [gym.Wrapper, Opaque])
def test_it_logs_on_schedule_and_leaves_training_unchanged(wrap, tmp_path):
    def trained(callback):
        env = wrap(maze(slip_prob=0.1))
        model = PPO("MlpPolicy", env, tensorboard_log=str(tmp_path), **SMALL)
        return model.learn(128, callback=callback).policy.parameters_to_vector()

    callback = EmpowermentCallback(eval_freq=64, n_steps=100, model_steps=50)
    assert np.array_equal(trained(callback), trained(None))
    events = EventAccumulator(str(tmp_path / "PPO_1")).Reload()
    for tag in callback.results[0].values:
        assert [point.step for point in events.Scalars(tag)] == [0, 64, 128]
        assert events.Scalars(tag)[-1].value == pytest.approx(callback.results[-1].values[tag])
