"""Agents are built from machines whose smallest form is known, and must give it back."""

import io
import pickle
import re

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from popgym.envs.repeat_previous import RepeatPreviousEasy, RepeatPreviousMedium
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

import autonomy_gym as ag
from autonomy_gym import exact
from autonomy_gym.reporting.machine_diagram import draw_machine
from autonomy_gym.rollouts.episodes import performance
from tests.support import PARITY, PATTERN, T_MAZE, Locked, RandomEnv, play, same_weights, small_lstm

pytestmark = pytest.mark.filterwarnings("ignore::autonomy_gym.estimation.EstimationWarning")
STEPS = 6_000


class Embedded:
    """A Mealy machine that keeps its state as a random vector, and errs on a share of its steps."""

    def __init__(self, targets, actions, errors=0.0, read=lambda shown: shown, values=None):
        self.targets, self.actions = np.array(targets), np.array(actions)
        self.errors, self.read, self.values = errors, read, values
        vectors = np.random.default_rng(0).normal(size=(len(self.targets), 24))
        self.vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        shown = self.read(observation)
        held = 0 * shown if state is None else (state @ self.vectors.T).argmax(1) * ~episode_start
        actions = self.actions[held, shown]
        errs = np.random.random(len(shown)) < self.errors  # noqa: NPY002
        actions = np.where(errs, (actions + 1) % (self.actions.max() + 1), actions)
        chosen = actions if self.values is None else np.array(self.values)[actions]
        return chosen, self.vectors[self.targets[held, shown]]


class Recalling:
    """Acts by a function of all the episode's observations so far."""

    def __init__(self, rule):
        self.rule = rule

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        shown = np.reshape(observation, (-1, 1))
        history = shown if state is None else np.hstack([state, shown])
        return self.rule(history), history


def parity(**options):
    return Embedded([[0, 1], [1, 0]], [[0, 1], [1, 0]], **options)


def follower(**options):
    return Embedded([[1] * 3, [2] * 3, [0] * 3], [[1] * 3, [0] * 3, [0] * 3], **options)


def fidgeting_cue_keeper(seed, length=10):
    """It counts the steps since the cue, and each has a random action. Only the last one counts."""
    n_states = 2 * length + 1
    targets = np.tile(np.minimum(np.arange(n_states) + 2, n_states - 1)[:, None], 4)
    targets[0, 1:3] = 1, 2
    actions = np.random.default_rng(seed).integers(2, size=(n_states, 4))
    actions[-2:, 3] = 0, 1
    return Embedded(targets, actions)


def repeating(delay):
    return Recalling(lambda seen: seen[:, max(seen.shape[1] - 1 - delay, 0)])


def rules(machine):
    return {(e.state, int(e.observation)): (int(e.action), e.next_state) for e in machine.edges}


def mean_return(agent, env):
    return performance(play(agent, env, seed=5))["return"]


PARITY_RULES = {(0, 0): (0, 0), (0, 1): (1, 1), (1, 0): (1, 1), (1, 1): (0, 0)}


@pytest.mark.parametrize("keep", ["actions", "return"])
@pytest.mark.parametrize(
    ("agent", "env", "n_states", "best"),
    [(follower(), PATTERN, 3, 30), (parity(), PARITY, 2, 30), (exact.cue_keeper(), T_MAZE, 2, 1)],
)
def test_ideal_agents_give_their_smallest_machines(agent, env, n_states, best, keep):
    machine = ag.extract_machine(agent, env, keep, n_steps=STEPS)
    assert (machine.n_states, machine.agreement) == (n_states, 1)
    assert machine.machine_return == machine.agent_return == best
    assert mean_return(machine, env) == mean_return(machine.to_controller(), env) == best
    assert sum(edge.share for edge in machine.edges) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(4))
def test_random_errors_give_the_same_machine_and_lower_the_agreement(seed):
    machine = ag.extract_machine(parity(errors=0.01), PARITY, n_steps=STEPS, seed=seed)
    assert rules(machine) == PARITY_RULES
    assert 0.98 < machine.agreement < 1
    # Each disagreement is an error of the agent's, which costs it 2.
    assert machine.machine_return == 30
    assert machine.agent_return == pytest.approx(30 - 60 * (1 - machine.agreement))
    machine = ag.extract_machine(follower(errors=0.01), PATTERN, n_steps=STEPS, seed=seed)
    assert (machine.n_states, machine.machine_return) == (3, 30)


def test_an_error_that_a_common_history_always_causes_is_left_out():
    def rule(seen):
        errs = (seen.shape[1] == 21) & (seen[:, -12:] == 0).all(axis=1)
        return (seen.shape[1] % 3 == 1) ^ errs

    env = gym.make(PATTERN, hide_prob=0.7)
    machine = ag.extract_machine(Recalling(lambda seen: rule(seen) * 1), env, n_steps=STEPS)
    assert (machine.n_states, machine.machine_return) == (3, 30)
    assert 0.98 < machine.agreement < 1


@pytest.mark.parametrize("length", [100, 1_000])
def test_a_rare_decision_is_no_error(length):
    env = gym.make(T_MAZE, length=length, max_episode_steps=length + 1)
    keeper = Embedded([[0, 0, 1, 0], [1] * 4], [[0] * 4, [0, 0, 0, 1]], errors=0.001)
    machine = ag.extract_machine(keeper, env, n_episodes=30)
    assert (machine.n_states, machine.machine_return) == (2, 1)


def test_an_exception_stays_if_it_is_what_the_reward_needs():
    """Without a sight of the junction, a 1-state machine would agree on 99% of the steps."""
    env = gym.make(T_MAZE, length=50)
    env = wrappers.TransformObservation(env, lambda shown: shown % 3, spaces.Discrete(3))
    counter = Recalling(lambda seen: (seen[:, 0] - 1) * (seen.shape[1] == 51))
    machine = ag.extract_machine(counter, env, n_episodes=200)
    assert (machine.agreement, machine.machine_return) == (1, 1)
    assert machine.n_states > 50


@pytest.mark.parametrize("seed", range(4))
def test_keeping_the_return_drops_what_is_done_in_the_corridor(seed):
    agent = fidgeting_cue_keeper(seed)
    whole, least = (
        ag.extract_machine(agent, T_MAZE, keep, n_steps=2_000) for keep in ("actions", "return")
    )
    assert whole.n_states > 2
    assert whole.agreement == 1
    assert (least.n_states, least.machine_return) == (2, 1)
    assert least.agreement < 0.9


def test_a_coin_in_the_corridor_fits_no_machine_but_the_reward_does_not_need_it():
    def rule(seen):
        coins = np.random.randint(2, size=len(seen))  # noqa: NPY002
        return np.where(seen[:, -1] == 3, seen[:, 0] - 1, coins)

    with pytest.raises(ValueError, match="acts at random"):
        ag.extract_machine(Recalling(rule), T_MAZE, n_steps=STEPS)
    machine = ag.extract_machine(Recalling(rule), T_MAZE, "return", n_steps=STEPS)
    assert (machine.n_states, machine.machine_return) == (2, 1)


def test_keeping_the_return_drops_a_memory_that_only_picks_among_equal_routes():
    """It goes right and down by turns, where any order reaches the corner as soon."""

    def lake():
        env = gym.make("FrozenLake-v1", desc=["SFF", "SFF", "SSG"], is_slippery=False)
        return wrappers.TransformReward(env, lambda reward: reward - 0.1)

    row, column = np.divmod(np.arange(9), 3)
    actions = [np.where(column == 2, 1, np.where(row == 2, 2, turn)) for turn in (2, 1)]
    agent = Embedded([[1] * 9, [0] * 9], actions)
    assert ag.extract_machine(agent, lake, n_steps=2_000).n_states == 2
    machine = ag.extract_machine(agent, lake, "return", n_steps=2_000)
    assert machine.n_states == 1
    assert machine.machine_return == pytest.approx(machine.agent_return)


def test_repeating_the_fourth_last_card_takes_a_state_for_each_three_cards():
    machine = ag.extract_machine(repeating(3), RepeatPreviousEasy, n_episodes=400)
    # The start is a state of its own, since it answers with the card that it reads.
    assert (machine.n_states, machine.agreement) == (4**3 + 1, 1)
    assert machine.machine_return == pytest.approx(1)
    assert any("Too many" in text.get_text() for text in machine.plot().axes[0].texts)


@pytest.mark.parametrize("seed", range(3))
def test_a_random_machine_is_found_again_on_ragged_episodes(seed):
    rng = np.random.default_rng(seed)
    targets, actions = rng.integers(12, size=(12, 3)), rng.integers(3, size=(12, 3))
    targets[:, 0] = np.roll(np.arange(12), -1)
    env = RandomEnv(spaces.Discrete(3), spaces.Discrete(3), lambda rng: rng.integers(1, 40))
    machine = ag.extract_machine(Embedded(targets, actions), env, n_steps=2 * STEPS)
    assert (machine.n_states, machine.agreement) == (12, 1)
    assert machine.machine_return == machine.agent_return


def short_parity():
    return gym.make(PARITY, max_episode_steps=10)


def shown_as(space, show):
    return lambda: wrappers.TransformObservation(short_parity(), show, space)


def image(bit):
    return np.full((6, 6, 3), 200 * bit, dtype=np.uint8)


FORMS = {
    "offset": (spaces.Discrete(2, start=-4), lambda bit: bit - 4, lambda o: o + 4),
    "one-hot": (spaces.Box(0, 1, (2,)), lambda bit: np.eye(2)[bit], lambda o: o.argmax(1)),
    "multi": (spaces.MultiDiscrete([3, 2]), lambda bit: np.array([2, bit]), lambda o: o[:, 1]),
    "image": (spaces.Box(0, 255, (6, 6, 3), np.uint8), image, lambda o: o[:, 0, 0, 0] // 200),
    "dict": (
        spaces.Dict({"$a": spaces.Box(0, 1, (2,)), 'b"': spaces.Discrete(2)}),
        lambda bit: {"$a": np.array([0.1, 0.3]), 'b"': bit},
        lambda o: o['b"'],
    ),
    "tuple": (spaces.Tuple([spaces.Discrete(2)] * 2), lambda bit: (1, bit), lambda o: o[1]),
}


@pytest.mark.parametrize("form", FORMS)
def test_any_observations_that_recur(form):
    space, show, read = FORMS[form]
    env = shown_as(space, show)
    machine = ag.extract_machine(parity(read=read), env, n_steps=2_000)
    assert (machine.n_states, machine.agreement, machine.machine_return) == (2, 1, 10)
    assert ag.measure(machine, env, env_state="observation").a_m == pytest.approx(1, abs=0.1)
    assert mean_return(machine.to_controller(), PARITY) == 30
    state, answers = None, []
    for bit in (1, 0, 1, 1):
        action, state = machine.predict(show(bit), state)
        answers.append(action.tolist())
    assert answers == [1, 1, 0, 1]
    machine.plot().savefig(io.BytesIO())


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (spaces.Discrete(3, start=-1), [1, -1]),
        (spaces.MultiDiscrete([2, 3], start=[0, 5]), [[0, 7], [1, 5]]),
        (spaces.MultiBinary(2), [[0, 1], [1, 1]]),
    ],
)
def test_any_discrete_actions(space, values):
    env = RandomEnv(spaces.Discrete(2), space)
    machine = ag.extract_machine(parity(values=values), env, n_steps=2_000)
    assert (machine.n_states, machine.agreement) == (2, 1)
    assert machine.machine_return == machine.agent_return
    action, _ = machine.predict(1)
    assert action.tolist() == values[1]
    assert space.contains(action)


class Masked(RandomEnv):
    """One action is barred at random, which the observation does not show."""

    def __init__(self, action_space):
        super().__init__(spaces.Discrete(2), action_space)
        self.size = spaces.flatdim(action_space)

    def action_masks(self):
        return np.arange(self.size) != (self.lasts + self.age**2 + self.salt) % self.size

    def reset(self, **options):
        result = super().reset(**options)
        self.salt = self.np_random.integers(9)
        return result

    def step(self, action):
        assert self.action_masks()[spaces.flatten(self.action_space, action) == 1].all()
        return super().step(action)


@pytest.mark.parametrize("space", [spaces.Discrete(3), spaces.MultiDiscrete([2, 3])])
def test_the_mask_is_read_and_obeyed(space):
    model = MaskablePPO("MlpPolicy", Masked(space), seed=0)
    machine = ag.extract_machine(model, None, n_steps=2_000)
    assert (machine.n_states, machine.agreement) == (1, 1)
    assert mean_return(machine, Masked(space)) == mean_return(model, Masked(space))
    assert "mask 011" in machine.to_dot()
    for action in machine.actions:
        only = spaces.flatten(space, action) == 1
        assert np.array_equal(machine.predict(0, action_masks=only)[0], action)
    with pytest.raises(ValueError, match="mask"):
        machine.to_controller()


def one_hot_parity():
    return wrappers.FlattenObservation(short_parity())


def normalized(venv):
    venv = VecNormalize(venv)
    venv.seed(0)
    venv.reset()
    for _ in range(20):
        venv.step(np.zeros(1, dtype=int))
    return venv


def vector(make=one_hot_parity):
    return DummyVecEnv([make])


def gymnasium_stack():
    return wrappers.FrameStackObservation(short_parity(), 2)


WRAPPED = {
    "normalized": lambda: normalized(vector()),
    "stacked": lambda: VecFrameStack(vector(), 3),
    "stacked, normalized": lambda: normalized(VecFrameStack(vector(), 3)),
    "normalized, stacked": lambda: VecFrameStack(normalized(vector()), 3),
    "gymnasium's stack": lambda: vector(gymnasium_stack),
    "flat stack": lambda: vector(lambda: wrappers.FlattenObservation(gymnasium_stack())),
    "image": lambda: VecFrameStack(vector(shown_as(spaces.Box(0, 255, (6, 6, 3), "u1"), image)), 2),
}


@pytest.mark.parametrize("wrapping", WRAPPED)
def test_the_machine_plays_with_the_agents_wrappers_and_without(wrapping):
    venv = WRAPPED[wrapping]()
    model = PPO("MlpPolicy", venv, policy_kwargs={"net_arch": []})
    # It acts on the first number of the oldest frame.
    weight, bias = (part.data.zero_() for part in model.policy.action_net.parameters())
    weight[1, 0], bias[0] = 1, 0.3
    machine = ag.extract_machine(model, None, n_steps=2_000)
    assert machine.agreement == 1
    assert len(machine.observations) == 2

    def actions(agent, env):
        return np.concatenate([episode.actions for episode in play(agent, env, seed=5)])

    expected = actions(model, None)
    assert 0 < expected.mean() < 1
    bare = shown_as(*FORMS["image"][:2]) if wrapping == "image" else one_hot_parity
    bare = short_parity if "stack" in wrapping.split() else bare
    for agent, env in [
        (machine, model.get_env()),
        (machine, bare),
        (machine.to_controller(), short_parity),
    ]:
        assert np.array_equal(actions(agent, env), expected)


def test_the_machine_plays_on_while_the_normalization_moves():
    venv = normalized(vector())
    machine = ag.extract_machine(parity(read=lambda shown: shown.argmax(1)), venv, n_steps=2_000)
    before = venv.obs_rms.mean.copy()
    venv.norm_reward = False
    assert evaluate_policy(machine, venv, 20, warn=False) == (10, 0)
    assert not np.allclose(venv.obs_rms.mean, before)


def test_a_frame_stack_becomes_the_machines_memory():
    oldest = Embedded([[0, 0]], [[0, 1]], read=lambda stack: stack[:, 1].astype(int))
    venv = VecFrameStack(vector(), 4)
    machine = ag.extract_machine(oldest, venv, n_steps=3_000)
    assert (machine.n_states, machine.agreement) == (2**3, 1)
    # Two of its three bits live on in the next state.
    assert ag.measure(machine, venv, env_state="observation", burn_in=3).a_star == pytest.approx(
        2, abs=0.1
    )


def test_the_controller_has_the_measures_of_the_ideal_one():
    controller = ag.extract_machine(parity(), PARITY, n_steps=2_000).to_controller()
    found, ideal = (
        exact.measures(PARITY, one, "observation") for one in (controller, exact.parity())
    )
    assert (found.a_m, found.synergy) == pytest.approx((ideal.a_m, ideal.synergy))


def test_what_was_never_seen_leaves_the_state_and_gets_the_usual_action():
    wide = wrappers.TransformObservation(gym.make(T_MAZE), int, spaces.Discrete(5))
    machine = ag.extract_machine(exact.cue_keeper(), wide, n_steps=2_000)
    # One cue leaves the machine at the start, and the other leads to a state that meets no cue.
    (cue,) = [shown for shown in (1, 2) if rules(machine)[0, shown][1] == 1]
    side = cue - 1
    for agent in (machine, machine.to_controller()):
        _, cued = agent.predict(cue)
        for unseen, usual in [(4, side), (3 - cue, 1 - side)]:
            action, state = agent.predict(unseen, cued)
            assert action == usual
            assert agent.predict(3, state)[0] == side


def test_a_stored_machine_plays_through_evaluate_policy():
    machine = pickle.loads(pickle.dumps(ag.extract_machine(parity(), PARITY, n_steps=2_000)))
    venv = DummyVecEnv([lambda: Monitor(gym.make(PARITY))] * 3)
    assert evaluate_policy(machine, venv, 9) == (30, 0)


def test_agreement_comes_from_episodes_that_were_not_learned_from():
    """Each episode's first observation has an action of its own, which cannot be guessed."""
    answers = np.random.default_rng(0).integers(2, size=100_000)

    class Labeled(RandomEnv):
        def step(self, action):
            return 0, *super().step(action)[1:]

    env = Labeled(spaces.Discrete(len(answers)), length=12)
    machine = ag.extract_machine(Recalling(lambda seen: answers[seen[:, -1]]), env, n_steps=4_800)
    assert machine.agreement == pytest.approx(1 - 0.5 / 12, abs=0.015)


def test_episodes_that_never_end_and_environments_that_cannot_be_copied():
    endless = RandomEnv(spaces.Discrete(2), length=10**9)
    machine = ag.extract_machine(parity(), endless, n_steps=STEPS)
    assert machine.machine_return == machine.agent_return > 0
    machine = ag.extract_machine(follower(), Locked(), n_steps=2_000)
    assert (machine.n_states, machine.agreement) == (3, 1)


def test_a_network_is_left_as_it_was_and_the_seed_decides():
    model, twin = small_lstm(T_MAZE), small_lstm(T_MAZE)
    first, second = (ag.extract_machine(model, None, n_steps=1_000) for _ in range(2))
    assert first.agreement == 1
    assert first.to_dot() == second.to_dot()
    for one in (model, twin):
        one.set_random_seed(0)
        one.learn(32)
    assert same_weights(model, twin)


def test_observations_that_never_recur_are_refused_after_a_pilot():
    steps = []

    def rule(seen):
        steps.append(len(seen))
        return np.zeros(len(seen), dtype=int)

    with pytest.raises(ValueError, match="observations that recur"):
        ag.extract_machine(Recalling(rule), RandomEnv(spaces.Box(-1, 1, (1,))))
    assert sum(steps) < 1_500


@pytest.mark.parametrize("keep", ["actions", "return"])
def test_a_behavior_with_too_many_states_is_refused(keep):
    with pytest.raises(ValueError, match="No machine of at most 200 states"):
        ag.extract_machine(repeating(31), RepeatPreviousMedium, keep, n_steps=STEPS)
    with pytest.raises(ValueError, match="raise max_states"):
        ag.extract_machine(parity(), PARITY, keep, n_steps=2_000, max_states=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keep": "reward"}, "keep must be"),
        ({"max_states": 10**6}, "max_states"),
        ({"n_episodes": 1}, "only one was played"),
        ({"env": RandomEnv(spaces.Discrete(2), spaces.Box(0, 1, ()))}, "discrete actions"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        ag.extract_machine(**{"model": parity(), "env": PARITY, **options})


def test_predict_refuses_what_is_not_its_own():
    machine = ag.extract_machine(parity(), PARITY, n_steps=1_000)
    with pytest.raises(ValueError, match="shape"):
        machine.predict(np.zeros((2, 3)))
    with pytest.raises(ValueError, match="each of 3 environments"):
        machine.predict([0, 1], machine.initial_state(3))
    with pytest.raises(ValueError, match="state must hold"):
        machine.predict(0, (np.array([2]),))


def test_names_stay_text():
    machine = ag.extract_machine(parity(), PARITY, n_steps=1_000)
    names = [r"$\nope$", 'a"]; b -> c [x="&lt;\\'], {1: "$odd$"}
    figure = machine.plot(*names)
    figure.savefig(io.BytesIO())
    assert r"$\nope$ / $odd$" in [text.get_text() for text in figure.axes[0].texts]
    dot = machine.to_dot(*names)
    assert r'0 -> 1 [label="a\"]; b -> c [x=\"&amp;lt;\\ / $odd$"];' in dot
    assert re.sub(r'"(\\.|[^"\\])*"', "", dot).count("->") == 1 + len(PARITY_RULES)


@pytest.mark.parametrize(("n_states", "n_inputs"), [(1, 30), (5, 4), (10, 2), (60, 4), (20, 40)])
def test_no_text_hides_another_or_leaves_the_figure(n_states, n_inputs):
    rng = np.random.default_rng(1)
    targets = rng.integers(n_states, size=(n_states, n_inputs))
    targets[:, 0] = np.roll(np.arange(n_states), -1)
    transitions = [
        (state, f"$sight {shown}", f"$do {rng.integers(3)}$", int(target), rng.random())
        for (state, shown), target in np.ndenumerate(targets)
    ]
    figure = draw_machine(transitions, "A title")
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
