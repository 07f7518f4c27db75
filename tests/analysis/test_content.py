"""What the memory holds, on agents for which that is known."""

from collections import namedtuple

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import entropy
from stable_baselines3 import PPO

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.estimation import EstimationWarning
from scripts.checks import content as checks
from tests.analysis.test_peaks import Delay, TurnsAtJunction
from tests.rollouts.test_frame_stacks import by_sb3, recalling
from tests.support import PARITY, PATTERN, T_MAZE, Counter, RandomEnv

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("seed", range(8))
def test_the_verdict_and_the_step_of_constructed_faults(seed):
    agent, content = checks.trial(seed, n_episodes=200)
    assert (content.verdict["cue"], content.lost_at["cue"]) == (agent.verdict, agent.lost_at)
    for name in ("bystander", "level"):
        assert content.verdict[name] == "never stored"
        assert content.stored[name].mean() < 0.02


def test_bits_are_those_of_the_exact_chain():
    rng = np.random.default_rng(1)
    update = rng.dirichlet(np.full(4, 0.15), size=(4, 3))
    controller = exact.Controller([1, 0, 0, 0], update, np.eye(2)[[0, 1, 0, 1]])
    env = gym.make(PATTERN, hide_prob=0.4, max_episode_steps=12)
    content = ag.memory_content(controller, env)

    # The joint distribution of the memory and `hidden`, carried forward by hand.
    joint, expected = np.outer(controller.initial, [0.6, 0.4]), []
    for step in range(12):
        expected.append(sum(entropy(joint.sum(axis), base=2) for axis in (0, 1)))
        expected[-1] -= entropy(joint.ravel(), base=2)
        shown = [(2, 1, 1)[step % 3], 0]
        joint = np.einsum("sh,sht->th", joint, update[:, shown])
        if step % 3 == 2:
            joint = np.outer(joint.sum(axis=1), [0.6, 0.4])
    assert max(expected) > 0.3
    assert content.stored["hidden"] == pytest.approx(expected, abs=0.08)
    low, high = content.interval("stored", "hidden")
    assert np.mean((low - 1e-9 <= expected) & (expected <= high)) > 0.8


@pytest.mark.parametrize(
    ("agent", "env", "verdicts"),
    [
        (exact.cue_keeper(), T_MAZE, {"cue": "used", "position": "never stored"}),
        (exact.parity(), PARITY, {"parity": "used", "bit": "never stored"}),
        (exact.pattern_follower(), PATTERN, {"phase": "used", "hidden": "never stored"}),
        (Counter(), PATTERN, {"phase": "unused", "hidden": "never stored"}),
        (PPO("MlpPolicy", T_MAZE), None, {"cue": "never stored", "position": "never stored"}),
    ],
)
def test_our_environments_name_their_variables(agent, env, verdicts):
    assert ag.memory_content(agent, env, n_episodes=300).verdict == verdicts


@pytest.mark.parametrize("name", ["FoodGrid-v0", "Maze-v0"])
def test_the_variables_tell_all_states_apart(name):
    env = gym.make(f"autonomy_gym/{name}").unwrapped
    env.reset(seed=0)
    named = {
        env.step(action % 4)[0]: tuple(env.get_variables().values())
        for action in np.random.default_rng(0).integers(4, size=60)
    }
    assert len(set(named.values())) == len(named) > 2


class Goal(gym.Env):
    """Shows a goal, of which the first number is to be named at the end."""

    action_space = spaces.Discrete(2)

    def __init__(self, draw, lengths=(6, 7)):
        self.draw, self.lengths = draw, lengths
        self.observation_space = spaces.Box(-999, 999, (len(draw(np.random.default_rng())) + 1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.left = self.draw(self.np_random), self.np_random.integers(*self.lengths)
        return np.float32([0, *self.goal]), {}

    def step(self, action):
        self.left -= 1
        return np.float32([self.left == 1, *0 * self.goal]), 0.0, self.left == 0, False, {}


class Keeper:
    def __init__(self, decide):
        self.decide = decide

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        goal = observation[:, 1:]
        held = goal if state is None else np.where(episode_start[:, None], goal, state)
        return self.decide(held[:, 0]) * observation[:, 0].astype(int), held


@pytest.mark.parametrize(
    ("env", "decide"),
    [
        (Goal(lambda rng: rng.integers(2, size=8)), lambda first: first > 0),
        (Goal(lambda rng: rng.normal(size=4)), lambda first: first > 0),
        (Goal(lambda rng: rng.integers(50, size=1)), lambda first: first % 2 == 1),
        (Goal(lambda rng: rng.integers(2, size=1), lengths=(20, 150)), lambda first: first > 0),
    ],
)
def test_use_shows_with_many_values_and_with_ragged_ends(env, decide):
    variables = {"goal": lambda env: env.goal, "other": lambda env: env.np_random.normal(size=2)}
    content = ag.memory_content(Keeper(decide), env, variables, n_episodes=400)
    assert content.verdict == {"goal": "used", "other": "never stored"}
    assert content.used["goal"][1] > 0.25


def test_a_long_episode_is_followed_to_its_end():
    content = ag.memory_content(TurnsAtJunction(), gym.make(T_MAZE, length=300), n_episodes=60)
    assert content.verdict["cue"] == "used"
    assert content.used["cue"].tolist() == [0] + [1] * 300
    assert content.stored["cue"][1:] == pytest.approx(1, abs=0.1)


class Fading:
    """Holds the cue as a number that halves at each step, beside a clock."""

    def __init__(self, acts):
        self.acts = acts

    def initial_state(self, n):
        return np.zeros((n, 2))

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        cue = state[:, 0] / 2 + (observation == 2) - (observation == 1)
        return (cue > 0) * (observation == 3) * self.acts, np.c_[cue, state[:, 1] + 1]


def test_a_fading_cue_is_lost_in_the_blur_unless_it_is_used():
    env = gym.make(T_MAZE, length=20)
    lost, used = (ag.memory_content(Fading(acts), env, n_episodes=400) for acts in (0, 1))
    # Standardized, the two cues lie 2 · 2.8 · 2^(1 − t) apart at step t, in noise of 0.1.
    distances = 2 / np.sqrt(2 * (4 / 3) / 21) * 0.5 ** np.arange(20)
    assert lost.strength["cue"][1:] == pytest.approx(distances, rel=0.05)
    assert lost.verdict["cue"] == "lost"
    assert lost.lost_at["cue"] == pytest.approx(1 + np.argmax(distances < 0.08), abs=1)
    assert (used.verdict["cue"], used.lost_at["cue"]) == ("used", None)
    assert used.stored["cue"][-1] < 0.02


class EarlyChoice(checks.Corridor):
    """Pays at step 3, and goes on."""

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float(self.age == 4 and action == self.cue), *rest


def test_a_variable_that_is_dropped_once_it_has_served_was_used():
    env = EarlyChoice(2, 15, 0, 0)
    agent = checks.Faulty.at_random("lost", env, np.random.default_rng(0))
    agent.guesses_early, agent.lost_at = True, 8
    content = ag.memory_content(agent, env, n_episodes=200)
    assert (content.verdict["cue"], content.lost_at["cue"]) == ("used", 8)


class Signal(RandomEnv):
    """Shows a normal number at the start, through noise of variance 1/3."""

    def __init__(self):
        super().__init__(spaces.Box(-9, 9, (1,)), spaces.Box(-9, 9, (1,)), length=4)

    def reset(self, **options):
        super().reset(**options)
        self.level, noise = self.np_random.normal(size=2)
        return np.float32([self.level + noise / np.sqrt(3)]), {}


class Latch:
    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        held = (
            observation if state is None else np.where(episode_start[:, None], observation, state)
        )
        return 3 * held, held


def test_continuous_variables_and_functions_of_the_environment():
    variables = {
        "level": lambda env: env.level,
        "size": lambda env: "large" if abs(env.level) > 1 else None,
        "pair": lambda env: (env.level, env.np_random.random()),
    }
    content = ag.memory_content(Latch(), Signal(), variables, blur=0.01)
    # Half the logarithm of 1 plus the ratio of signal to noise.
    assert content.stored["level"] == pytest.approx([0, 1, 1, 1], abs=0.08)
    assert content.stored["pair"] == pytest.approx([0, 1, 1, 1], abs=0.1)
    assert content.stored["size"][1] > 0.2
    assert content.verdict["level"] == "used"


def test_the_parts_of_a_state_are_its_variables():
    Place = namedtuple("Place", "x y")

    class Shaped(RandomEnv):
        def get_state(self):
            return self.shape(self.age, self.lasts)

    env = Shaped(length=lambda rng: rng.integers(2, 5))
    for env.shape, names in [
        (Place, ["x", "y"]),
        (lambda *parts: np.array(parts), ["state[0]", "state[1]"]),
        (
            lambda age, lasts: (np.array([age, 1]), str(lasts)),
            ["state[0][0]", "state[0][1]", "state[1]"],
        ),
        (lambda age, lasts: {"age": age} | ({"late": lasts} if age else {}), ["age", "late"]),
        (lambda age, lasts: lasts, ["state"]),
    ]:
        assert list(ag.memory_content(Counter(), env, n_episodes=60).verdict) == names


def test_a_frame_stack_and_a_delay_hold_what_they_will_play():
    variables = {f"{n} ago": lambda env, n=n: env.seen[max(-1 - n, -len(env.seen))] for n in (2, 3)}
    content = ag.memory_content(recalling(by_sb3), None, variables, n_episodes=150)
    assert content.verdict == {"2 ago": "used", "3 ago": "never stored"}
    assert content.stored["2 ago"][2:] == pytest.approx(1, abs=0.05)

    content = ag.memory_content(Delay(0), RandomEnv(spaces.Discrete(2)), n_episodes=150)
    assert content.verdict == {"observation": "never stored"}


def test_the_table_and_the_picture(tmp_path):
    variables = {"$cue_{": lambda env: env.get_variables()["cue"], "always": lambda env: 1}
    content = ag.memory_content(exact.cue_keeper(), T_MAZE, variables, n_episodes=50)
    table = content.to_dataframe().set_index(["variable", "step"])
    assert table.loc["$cue_{", "used"].tolist() == [0] + [1] * 10
    assert (table["stored_low"] <= table["stored"]).all()
    assert "never stored (a constant)" in str(content)
    [panel] = content.plot(tmp_path / "content.png").axes
    assert panel.collections[0].get_array().ravel().tolist() == content.stored["$cue_{"].tolist()
    assert (tmp_path / "content.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="variables must map names to functions"):
        ag.memory_content(Counter(), T_MAZE, ["cue"])
    with pytest.raises(ValueError, match="needs 20 where only 5"):
        ag.memory_content(Counter(), T_MAZE, n_episodes=5)
    with pytest.raises(ValueError, match="'x' is NaN"):
        ag.memory_content(Counter(), T_MAZE, {"x": lambda env: np.nan}, n_episodes=20)
    with pytest.raises(ValueError, match="'env' cannot be read"):
        ag.memory_content(Counter(), RandomEnv(), {"env": lambda env: object()}, n_episodes=20)
    with pytest.warns(EstimationWarning, match="cut after 50 steps"):
        ag.memory_content(Counter(), gym.make(T_MAZE, length=5000), n_steps=1000)
