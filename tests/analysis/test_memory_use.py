"""Behavioral states, interventions and horizons, on agents whose use of memory is known."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import PPO

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.analysis import behavior
from autonomy_gym.analysis.autonomy import Observer
from autonomy_gym.estimation import Estimator
from autonomy_gym.experiments.presets import build_model
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.evaluation import Evaluation
from tests.support import PARITY, PATTERN, T_MAZE, RandomEnv, small_lstm

CUE_UP, CUE_DOWN, JUNCTION = 1, 2, 3


class VectorAgent:
    """Has a rich memory that drifts with the observations and with noise of its own."""

    def initial_state(self, n):
        return np.zeros((n, 12))

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        noise = np.random.normal(size=state.shape)  # noqa: NPY002
        drift = np.tanh(np.roll(state[:, 2:], 1, axis=1) + noise[:, 2:] + observation[:, None])
        kept, action = self.think(observation, state[:, :2].copy())
        return action, np.hstack([kept, drift])


class Copycat(VectorAgent):
    def think(self, observation, kept):
        return kept, (observation == 2).astype(int)


class FadingCue(VectorAgent):
    """Holds the cue as the sign of an ever smaller number, and shows it on one step alone."""

    def __init__(self, length):
        self.length = length

    def think(self, observation, kept):
        cue = 1.0 * (observation == CUE_DOWN) - (observation == CUE_UP)
        kept = np.where(cue[:, None] != 0, np.c_[cue, 0 * cue], kept * [0.5, 1] + [0, 1])
        return kept, ((kept[:, 1] == self.length) & (kept[:, 0] > 0)).astype(int)


def with_unused_state(controller, rng, n_extra=5):
    extra = rng.dirichlet(np.full(n_extra, 0.2), size=(n_extra, controller.update.shape[1]))
    update = np.einsum("aob,xoy->axoby", controller.update, extra)
    n = len(controller.initial) * n_extra
    return exact.Controller(
        np.kron(controller.initial, np.full(n_extra, 1 / n_extra)),
        update.reshape(n, -1, n),
        controller.act.repeat(n_extra, axis=0),
    )


def random_controller(rng):
    return exact.Controller(
        [1, 0, 0], rng.dirichlet(np.full(3, 0.3), size=(3, 3)), [[1, 0], [0.5, 0.5], [0, 1]]
    )


def test_a_rich_memory_that_is_not_used_reads_zero():
    assert ag.measure(Copycat(), PATTERN, agent_state="behavior").a_star == 0
    reliance = ag.memory_reliance(Copycat(), PATTERN)
    assert (reliance.action_shift, reliance.return_drop, reliance.horizon) == (0, 0, 0)
    # It plays action 1 on a sixth of the steps, so a swap changes 2 · 1/6 · 5/6 of them.
    low, high = reliance.interval("observation_action_shift")
    assert low < 10 / 36 < high < low + 0.08
    assert reliance.interval("observation_return_drop")[0] > 0


def test_an_untrained_lstm_moves_its_memory_without_using_it():
    model = small_lstm()
    assert ag.measure(model, PATTERN, 900).a_star > 1
    assert ag.measure(model, PATTERN, 900, agent_state="behavior").a_star < 0.02
    assert ag.memory_reliance(model, PATTERN, 900).action_shift < 0.005


@pytest.mark.parametrize("env_state", ["state", "observation"])
@pytest.mark.parametrize(
    ("build", "env_id"),
    [
        (lambda rng: exact.parity(), PARITY),
        (lambda rng: exact.clock([1, 0, 0], 3), PATTERN),
        (random_controller, PATTERN),
    ],
)
def test_unused_state_leaves_the_minimal_controllers_values(build, env_id, env_state):
    rng = np.random.default_rng(3)
    minimal = build(rng)
    truth = exact.measures(gym.make(env_id), minimal, env_state=env_state, episode_steps=30)
    padded = with_unused_state(minimal, rng)
    found = ag.measure(padded, env_id, env_state=env_state, agent_state="behavior")
    assert found.values() == pytest.approx(truth.values(), abs=0.1)
    assert ag.measure(padded, env_id, env_state=env_state).total > truth.total + 0.2


@pytest.mark.parametrize("effort", [behavior.THOROUGH, behavior.LIVE])
def test_a_faint_cue_that_shows_late_is_kept_apart(effort):
    evaluation = Evaluation(FadingCue(30), gym.make(T_MAZE, length=30))
    with evaluation.frozen():
        observer = Observer(evaluation, "behavior")
        episodes = observer.record(Budget())
        classes = behavior.classify(evaluation, episodes, effort)
    after_cue = {cue: set() for cue in (0, 1)}
    for episode, labels in zip(episodes, classes, strict=False):
        after_cue[episode.env_states[0]] |= {np.asarray(label).tobytes() for label in labels[1:30]}
    assert all(after_cue.values())
    assert not after_cue[0] & after_cue[1]


def test_the_action_just_taken_is_no_memory():
    agent = exact.reactive([0, 0, 1])
    assert ag.measure(agent, PATTERN).total > 0.5
    assert ag.measure(agent, PATTERN, agent_state="behavior").total == 0


@pytest.mark.parametrize("length", [3, 10, 30])
@pytest.mark.parametrize("build", [lambda length: exact.cue_keeper(), FadingCue])
def test_the_horizon_is_the_cues_distance(build, length):
    reliance = ag.memory_reliance(build(length), gym.make(T_MAZE, length=length))
    assert reliance.horizon == length
    low, high = reliance.lag_curve.intervals[length]
    assert 0.3 < low < reliance.lag_curve.effects[length] < high < 0.7


@pytest.mark.parametrize(
    ("intervention", "drop"), [("swap", 30), ("reset", 29), ("swap_once", 15.5)]
)
def test_return_drops_on_parity(intervention, drop):
    reliance = ag.memory_reliance(
        exact.parity(), PARITY, 9000, intervention=intervention, max_lag=1
    )
    low, high = reliance.interval("return_drop")
    assert low - 0.5 < drop < high + 0.5
    assert high - low < 5
    assert reliance.baseline_return == 30
    assert reliance.action_shift == pytest.approx(0.5, abs=0.02)


class Echo:
    """A continuous action that repeats the observation of two steps ago."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        held = np.zeros((len(observation), 2)) if state is None else state * ~episode_start[:, None]
        return held[:, 1:], np.hstack([observation, held[:, :1]])


def test_continuous_actions_and_an_agent_that_shows_no_initial_state():
    env = RandomEnv(spaces.Box(-1, 1, (1,)), spaces.Box(-1, 1, (1,)), length=50)
    reliance = ag.memory_reliance(Echo(), env)
    assert reliance.horizon == 2
    assert reliance.lag_curve.effects[:2] == (0, 0)
    # Two uniform values lie a third of their range apart, on average.
    assert reliance.action_shift == pytest.approx(1 / 3, abs=0.02)
    assert reliance.observation_action_shift == 0


def test_the_callbacks_limited_effort_agrees_with_the_thorough_one():
    model = build_model(PATTERN, {"hide_prob": 0.6}).learn(9600)
    evaluation = Evaluation(model)
    with evaluation.frozen():
        observer = Observer(evaluation, "behavior")
        episodes = observer.record(Budget())
        live = Estimator()(observer.behavioral_trajectories(episodes, behavior.LIVE))
        thorough = Estimator()(observer.trajectories(episodes))
    assert thorough.ntic > 1.3
    assert live.ntic == pytest.approx(thorough.ntic, abs=0.15)


class HoldsLastSymbol:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        held = np.where(observation > 0, observation - 1, 0 if state is None else state)
        return held, held


@pytest.mark.parametrize("length", [30, 200, 5000, lambda rng: rng.geometric(1 / 30)])
def test_noise_among_many_steps_does_not_stretch_the_horizon(length):
    # A symbol still counts k steps later if all k were blank, which a third of the steps are.
    env = RandomEnv(spaces.Discrete(3), length=length)
    effects = ag.memory_reliance(HoldsLastSymbol(), env, max_lag=8).lag_curve.effects
    assert effects == pytest.approx([4 / 9 / 3**k for k in range(9)], abs=0.035)


def test_an_agent_with_an_initial_state_is_still_told_when_episodes_start():
    class LatchesAtStart:
        def initial_state(self, n):
            return np.zeros(n, dtype=int)

        def predict(self, observation, state=None, episode_start=None, deterministic=False):
            state = np.where(episode_start, observation, state)
            return (state == CUE_DOWN).astype(int), state

    reliance = ag.memory_reliance(LatchesAtStart(), T_MAZE)
    assert (reliance.baseline_return, reliance.horizon) == (1, 10)


def test_a_cue_that_is_shown_for_several_steps_is_kept_apart():
    class LongCue(gym.Wrapper):
        def reset(self, **options):
            self.cue, info = self.env.reset(**options)
            return self.cue, info

        def step(self, action):
            observation, *rest = self.env.step(action)
            return self.cue if rest[-1]["state"] < 6 else observation, *rest

    env = LongCue(gym.make(T_MAZE, length=22))
    recorded = ag.record_trajectories(FadingCue(20), env, n_episodes=50, agent_state="behavior")
    classes = recorded.memory.reshape(50, 24, -1)
    assert [len(np.unique(classes[:, step], axis=0)) for step in range(3, 23)] == [2] * 20


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="frame stack"):
        ag.memory_reliance(
            PPO(
                "MlpPolicy",
                gym.wrappers.NormalizeObservation(
                    gym.wrappers.FrameStackObservation(RandomEnv(), 2)
                ),
            ),
            None,
        )
    with pytest.raises(ValueError, match="intervention must be one of"):
        ag.memory_reliance(exact.parity(), PARITY, intervention="shuffle")
    with pytest.raises(ValueError, match="at least two episodes"):
        ag.memory_reliance(exact.parity(), PARITY, n_episodes=1)
    with pytest.raises(ValueError, match="model must have SB3's predict"):
        ag.memory_reliance("model.zip", PARITY)
