import tracemalloc
from collections import defaultdict
from itertools import product
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from scipy.stats import entropy

from autonomy_gym import exact
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.exact.closed_loop import chain as closed_loop
from autonomy_gym.information.measures import Measures


def random_rows(rng, *shape):
    rows = rng.random(shape) * (rng.random(shape) < 0.7)
    rows[..., 0] += rows.sum(axis=-1) == 0
    return rows / rows.sum(axis=-1, keepdims=True)


def random_controller(rng, n_states, n_observations, n_actions):
    shapes = (n_states,), (n_states, n_observations, n_states), (n_states, n_actions)
    return exact.Controller(*(random_rows(rng, *shape) for shape in shapes))


def enumerated_triples(world, controller, env_state, history, n_steps):
    """The expected counts in an episode, straight from the definition."""
    initial, moves, ends, shows = world
    counts = defaultdict(float)
    alive = {(e, s, ()): initial[e] * controller.initial[s] for e, s in product(range(3), range(2))}
    for _ in range(n_steps):
        following = defaultdict(float)
        for ((e, s, past), mass), o, new in product(alive.items(), range(2), range(2)):
            weight = mass * shows[e, o] * controller.update[s, o, new]
            window = (*past, e if env_state == "state" else o)[-history - 1 :]
            if len(window) > history:
                counts[new, s, window] += weight
            for a, next_e in product(range(2), range(3)):
                odds = controller.act[new, a] * moves[e, a, next_e] * ~ends[e, a, next_e]
                following[next_e, new, window[1:] if len(window) > history else window] += (
                    weight * odds
                )
        alive = following
    return counts


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("env_state", ["state", "observation"])
@pytest.mark.parametrize("history", [0, 2])
@pytest.mark.parametrize("episode_steps", [4, None])
def test_random_worlds_match_the_definition(seed, env_state, history, episode_steps):
    rng = np.random.default_rng(seed)
    initial, shows = random_rows(rng, 3), random_rows(rng, 3, 2)
    moves = 0.5 * random_rows(rng, 3, 2, 3) + 0.5 / 3
    ends = rng.integers(3, size=(3, 2, 1)) == np.arange(3)
    state, action, next_state = np.indices(moves.shape)
    model = TabularModel.from_outcomes(
        state=state,
        action=action,
        next_state=next_state,
        probability=moves,
        terminated=ends,
        initial=initial,
        observations=shows,
    )
    controller = random_controller(rng, 2, 2, 2)
    # By renewal, the long run is in proportion to one whole episode.
    world = initial, moves, ends, shows
    counts = enumerated_triples(world, controller, env_state, history, episode_steps or 90)
    found = exact.measures(model, controller, env_state, history, episode_steps)
    assert found.values() == pytest.approx(Measures.from_joint(counts).values(), abs=1e-5)
    assert (found.history, found.env_state) == (history, env_state)


@pytest.mark.parametrize(
    ("env_id", "settings", "controller", "field", "against_observation"),
    [
        # H(phase | observation): three phases are open when hidden, and two on seeing a 1.
        (
            "RepeatingPattern",
            {"hide_prob": 0.9},
            exact.pattern_follower,
            "a_m",
            0.9 * np.log2(3) + 0.1 * 2 / 3,
        ),
        ("TMaze", {"length": 10}, exact.cue_keeper, "a_m", 10 / 11),
        ("Parity", {}, exact.parity, "synergy", 1),
    ],
)
def test_what_e_is_decides_the_answer(env_id, settings, controller, field, against_observation):
    env = gym.make(f"autonomy_gym/{env_id}-v0", **settings)
    for env_state, expected in (("state", 0), ("observation", against_observation)):
        found = exact.measures(env, controller(), env_state)
        assert getattr(found, field) == pytest.approx(expected, abs=1e-6)


def test_a_clock_is_all_its_own_and_a_reactive_agent_all_driven():
    ticking = exact.measures("Parity-v0", exact.clock([0, 1, 1, 0, 1], 2))
    assert (ticking.unique_agent, ticking.total) == pytest.approx((np.log2(5),) * 2, abs=1e-6)
    driven = exact.measures("Parity-v0", exact.reactive([[0.9, 0.1], [0.1, 0.9]]), "observation")
    expected = 1 - entropy([0.9, 0.1], base=2)
    assert (driven.unique_env, driven.total) == pytest.approx((expected,) * 2, abs=1e-6)


def test_a_window_of_one_cycle_shows_the_phase_of_a_visible_pattern():
    env = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0)
    found = [
        exact.measures(env, exact.pattern_follower(), "observation", m).a_m for m in (0, 1, 500)
    ]
    assert found == pytest.approx([2 / 3, 0, 0], abs=1e-9)


def test_runs_that_never_end_outweigh_those_that_restart():
    # Of three lifelong habits, the last ends its episode at once.
    model = TabularModel.from_outcomes(
        state=0, action=[0, 1], next_state=0, terminated=[False, True], initial=[1]
    )
    habits = [0.1, 0.3, 0.6], np.eye(3)[:, None], [[1, 0], [1, 0], [0, 1]]
    assert exact.measures(model, habits).a_star == pytest.approx(entropy([1, 3], base=2))
    pooled = exact.measures(model, habits, episode_steps=4)
    assert pooled.a_star == pytest.approx(entropy([0.4, 1.2, 0.6], base=2))


def test_any_object_with_the_tables_and_any_labels():
    ours = exact.parity()
    theirs = SimpleNamespace(initial=[1, 0], update=ours.update.tolist(), act=np.float32(ours.act))
    by_bit = exact.measures("Parity-v0", theirs, ["off", "on", "off", "on"])
    assert by_bit.synergy == pytest.approx(1, abs=1e-6)


def test_a_long_history_is_refused_before_memory_is_taken():
    controller = exact.clock(range(5), 125)
    exact.measures("FoodGrid-v0", controller, history=1)
    tracemalloc.start()
    with pytest.raises(ValueError, match=r"at most history=\d"):
        exact.measures("FoodGrid-v0", controller, history=40)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


def test_limits_on_the_size_of_the_loop(monkeypatch):
    monkeypatch.setattr(closed_loop, "MAX_EPISODE_WORK", 100)
    with pytest.raises(ValueError, match="Pass None"):
        exact.measures("Parity-v0", exact.parity(), episode_steps=1_000)
    monkeypatch.setattr(closed_loop, "MAX_STEPS", 5)
    with pytest.raises(ValueError, match="possible steps"):
        exact.measures("Parity-v0", exact.parity())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"history": -1}, "history"),
        ({"history": 10**9}, "history must be at most"),
        ({"history": 11}, "episodes of more than 11 steps"),
        ({"history": 3, "episode_steps": 3}, "episodes of more than 3 steps"),
        ({"episode_steps": 0}, "episode_steps"),
        ({"env_state": "obs"}, "env_state must be one of"),
        ({"env_state": len}, "cannot be a function"),
        ({"env_state": [0, 1]}, "each of the 24 states"),
        ({"controller": object()}, r"ag\.measure"),
        ({"controller": exact.parity()}, "reads 2 observations"),
        ({"controller": exact.clock([2], 4)}, "takes 3 actions"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        exact.measures("TMaze-v0", **{"controller": exact.cue_keeper()} | options)
