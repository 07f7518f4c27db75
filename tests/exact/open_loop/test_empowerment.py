import csv
import itertools
import json
import pickle
from functools import cache

import cvxpy as cp
import gymnasium as gym
import numpy as np
import pytest
from scipy.special import entr
from scipy.stats import entropy

from autonomy_gym import exact, wrappers
from autonomy_gym._utils import progress
from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.exact.models import NoModelError, tabular_model
from autonomy_gym.exact.open_loop import unrolling

MEASURES = (exact.empowerment, exact.causal_path_entropy, exact.noise_entropy)


def model_of(steps):
    """From `steps[state, action, next state]`."""
    state, action, next_state = np.indices(steps.shape)
    initial = np.eye(len(steps))[0]
    return TabularModel.from_outcomes(
        state=state, action=action, next_state=next_state, probability=steps, initial=initial
    )


def one_step(rows):
    """A model in which every state has `rows` as its channel."""
    return model_of(np.array([rows] * len(rows[0]), dtype=float))


def full_channel(model, state, horizon, sensor=None):
    steps = model.transitions().toarray().reshape(model.n_states, model.n_actions, -1)
    rows = {}
    for actions in itertools.product(range(model.n_actions), repeat=horizon):
        row = np.eye(model.n_states)[state]
        for action in actions:
            row = row @ steps[:, action]
        rows[actions] = row if sensor is None else row @ sensor
    return rows


def random_rows(rng, shape, noisy_share):
    certain = np.eye(shape[-1])[rng.integers(shape[-1], size=shape[:-1])]
    noise = rng.random(shape) * (rng.random(shape) < 0.4)
    rows = certain + noise * (rng.random((*shape[:-1], 1)) < noisy_share)
    return rows / rows.sum(axis=-1, keepdims=True)


@pytest.mark.parametrize("seed", range(60))
def test_distributions_reach_the_bound_of_the_full_channel(seed):
    rng = np.random.default_rng(seed)
    n_states, n_actions, horizon, n_observations = rng.integers(1, [9, 5, 5, 12])
    steps = random_rows(rng, (n_states, n_actions, n_states), rng.choice([0, 0.1, 1]))
    steps[: rng.integers(n_states), -1] = steps[:, 0][0]
    if seed % 4 == 0:
        steps[:, 0] = steps[:, -1]
    model = model_of(steps)
    sensor = (
        random_rows(rng, (n_states, n_observations), rng.choice([0, 0.5])) if seed % 3 else None
    )
    results = [f(model, horizon, sensor=sensor, distributions=True) for f in MEASURES]
    for state in range(n_states):
        channel = full_channel(model, state, horizon, sensor)
        rows = np.array(list(channel.values()))
        for result, beta in zip(results[:2], (1, 0), strict=True):
            w = np.array([result.distributions[state].get(actions, 0) for actions in channel])
            costs = beta * entropy(rows, base=2, axis=1)
            assert w.sum() == pytest.approx(1, abs=1e-12)
            assert result.bits[state] == pytest.approx(
                entropy(w @ rows, base=2) - w @ costs, abs=1e-11
            )
            bound = np.max(-rows @ np.log2(np.maximum(w @ rows, 1e-280)) - costs)
            assert bound <= result.bits[state] + result.gap[state] + 1e-11
            assert result.gap[state] <= 1e-8
        noise = results[2]
        assert noise.bits[state] == pytest.approx(entropy(rows, base=2, axis=1).max(), abs=1e-12)
        for actions in noise.distributions[state]:
            assert entropy(channel[actions], base=2) == pytest.approx(noise.bits[state], abs=1e-12)
    xi, s_c, noise = (result.bits for result in results)
    assert (xi <= s_c + 1e-8).all()
    assert (s_c <= xi + noise + 1e-8).all()


def test_a_noisy_maze_agrees_with_cvxpy():
    maze = MazeEnv("..#.\n.*..\n...G", slip_prob=0.2, sensor_noise=0.1, scatter_prob=0.5)
    sensor = maze.model.observations.toarray()
    rows = np.array(list(full_channel(maze.model, 0, 3, sensor).values()))
    for measure, beta in zip(MEASURES[:2], (1, 0), strict=True):
        w = cp.Variable(len(rows), nonneg=True)
        objective = cp.Maximize(cp.sum(cp.entr(w @ rows)) - beta * w @ entr(rows).sum(axis=1))
        expected = cp.Problem(objective, [cp.sum(w) == 1]).solve(cp.CLARABEL) / np.log(2)
        assert measure(maze, 3, states=0, sensor="observation").bits == pytest.approx(
            expected, abs=1e-6
        )


def test_a_long_horizon_matches_the_channel_built_in_full():
    maze = MazeEnv("maze", slip_prob=0.3)
    steps = maze.model.transitions().toarray().reshape(maze.model.n_states, -1)
    rows = np.eye(maze.model.n_states)[[30]]
    for _ in range(7):
        rows = (rows @ steps).reshape(-1, maze.model.n_states)
    result = exact.empowerment(maze, 7, states=30, distributions=True)
    inputs = np.ravel_multi_index(np.transpose(list(result.distributions[30])), (5,) * 7)
    output = list(result.distributions[30].values()) @ rows[inputs]
    bound = np.max(-rows @ np.log2(np.maximum(output, 1e-280)) - entr(rows).sum(axis=1) / np.log(2))
    assert result.bits == pytest.approx(bound, abs=1e-8)


def test_matches_the_reference_values(reference):
    @cache
    def maps(env_id, kwargs, horizon):
        env = gym.make(env_id, **json.loads(kwargs))
        return [measure(env, int(horizon)).bits for measure in MEASURES[:2]]

    with (reference / "empowerment.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 640
    for row in rows:
        found = [m[int(row["state"])] for m in maps(row["env_id"], row["kwargs"], row["horizon"])]
        expected = [float(row["empowerment_bits"]), float(row["causal_path_entropy_bits"])]
        assert found == pytest.approx(expected, abs=1e-8)


def test_deterministic_worlds_are_counted_at_any_horizon():
    room = MazeEnv("\n".join(["." * 15] * 12))
    distances = np.abs(room.cells[:, None] - room.cells).sum(axis=-1)
    for horizon in (1, 9, 50, 10_000):
        for measure in MEASURES[:2]:
            result = measure(room, horizon)
            assert np.array_equal(result.bits, np.log2((distances <= horizon).sum(axis=1)))
            assert not result.gap.any()


def test_only_states_reached_in_exactly_n_steps_count():
    ring = model_of(np.stack([np.roll(np.eye(8), shift, axis=1) for shift in (1, -1)], axis=1))
    assert [2 ** exact.empowerment(ring, n).bits[0] for n in (1, 2, 3, 101)] == pytest.approx(
        [2, 3, 4, 4]
    )


def test_a_deterministic_world_seen_through_noise_is_not_enumerated():
    p = 0.1
    sensor = [[1 - p, p], [p, 1 - p], [0.5, 0.5]]
    found = exact.empowerment(MazeEnv("..."), 500, sensor=sensor)
    assert found.bits == pytest.approx(1 - entropy([p, 1 - p], base=2), abs=1e-8)


def test_actions_that_change_nothing_are_not_enumerated():
    pattern = gym.make("autonomy_gym/RepeatingPattern-v0", hide_prob=0.5)
    assert exact.empowerment(pattern, 300).bits == pytest.approx(0, abs=1e-12)
    assert exact.causal_path_entropy(pattern, 300).bits == pytest.approx(1)


def test_states_take_the_shape_and_order_that_they_are_given_in():
    everywhere = exact.empowerment("FrozenLake-v1", 2).bits
    for states in (6, [14, 2, 14], range(3), np.array([[1, 2], [3, 4]]), []):
        found = exact.empowerment("FrozenLake-v1", 2, states=states)
        assert np.array_equal(found.bits, everywhere[np.array(states, dtype=int)])
        assert found.gap.shape == found.states.shape == found.bits.shape


def test_wrappers_are_part_of_the_world():
    faulty = wrappers.UnreliableActions(MazeEnv(), prob=0.25)
    expected = exact.empowerment(MazeEnv(slip_prob=0.2), 2).bits
    assert exact.empowerment(faulty, 2).bits == pytest.approx(expected, abs=1e-8)
    with pytest.raises(NoModelError, match="StickyAction"):
        exact.empowerment(gym.wrappers.StickyAction(MazeEnv(), 0.5), 2)


def test_single_precision_rows_keep_the_certificate():
    rows = np.array([[0.9, 0.1], [0.1, 0.9]], dtype=np.float32)
    found = exact.empowerment(one_step(rows), 1, states=0)
    assert found.bits == pytest.approx(1 - entropy(rows[0].astype(float), base=2), abs=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 2.5}, "horizon must be a whole number"),
        ({"horizon": 10**30}, "largest feasible horizon here is 10000"),
        ({"states": 3}, r"states must be integers in 0\.\.2"),
        ({"states": [-1]}, "states must be"),
        ({"states": [0.5]}, "states must be"),
        ({"sensor": "noisy"}, "sensor must be one of 'observation'"),
        ({"sensor": np.eye(2)}, "with 3 rows"),
        ({"sensor": np.ones((3, 2))}, "row 0 of sensor sums to 2"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        exact.empowerment(MazeEnv("..."), **{"horizon": 2} | options)


@pytest.mark.parametrize("maze", [MazeEnv("open", slip_prob=0.2), MazeEnv("S" + "." * 20 + "*")])
def test_the_refusal_names_exactly_the_largest_feasible_horizon(maze, monkeypatch):
    with pytest.raises(ValueError, match="largest feasible horizon") as refusal:
        exact.empowerment(maze, 10**6, states=0)
    feasible = pickle.loads(pickle.dumps(refusal.value)).feasible
    assert feasible >= 11
    with pytest.raises(ValueError, match=f"is {feasible}\\."):
        exact.empowerment(maze, feasible + 1, states=0)

    def stop(self, start):
        raise InterruptedError

    monkeypatch.setattr(unrolling.Unroller, "channel", stop)
    with pytest.raises(InterruptedError):
        exact.empowerment(maze, feasible, states=0)


def test_long_work_shows_progress(monkeypatch, capsys):
    exact.empowerment("FrozenLake-v1", 2, progress=False)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    capsys.readouterr()
    exact.empowerment("FrozenLake-v1", 2, progress=False)
    assert capsys.readouterr().err == ""
    exact.empowerment("FrozenLake-v1", 2)
    assert "Solving at horizon 2" in capsys.readouterr().err


class TestErrorsInRocke2019:
    @staticmethod
    def values(rows):
        return [float(measure(one_step(rows), 1, states=0).bits) for measure in MEASURES]

    def test_equation_12_is_only_an_inequality(self):
        xi, s_c, noise = self.values([[1, 0], [0.5, 0.5]])
        assert (xi, s_c, xi + noise) == pytest.approx((np.log2(1.25), 1, np.log2(2.5)), abs=1e-8)

    def test_the_measures_can_be_equal_without_determinism(self):
        assert self.values([[1, 0], [0, 1], [0.5, 0.5]]) == pytest.approx([1, 1, 1], abs=1e-8)

    def test_causal_path_entropy_overestimates_and_equation_15_has_the_wrong_sign(self):
        xi, s_c, noise = self.values([[0.5, 0.5], [0.5, 0.5]])
        assert (xi, s_c - noise, s_c + noise) == pytest.approx((0, 0, 2), abs=1e-8)
        lake = tabular_model("FrozenLake8x8-v1")
        assert (exact.causal_path_entropy(lake, 3).bits >= exact.empowerment(lake, 3).bits).all()
