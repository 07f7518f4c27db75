"""Published values are from the result files of Ingel et al. (2022), in their repository
github.com/antiingel/RL-agent-autonomy."""

import csv

import numpy as np
import pytest

from autonomy_gym import exact
from autonomy_gym.envs.food_grid import FoodGridEnv
from autonomy_gym.envs.moves import LEFT, RIGHT, STAY, UP
from autonomy_gym.exact.grid import destination_corners, grid_policies
from autonomy_gym.exact.planning import policy_chain
from autonomy_gym.information.joint import JointTable
from autonomy_gym.information.measures import Measures


def last_policy(env, greedy):
    return list(grid_policies(env, greedy))[-1]


def long_run(env, policy):
    chain = policy_chain(env.model.transitions(), policy)
    return chain, exact.long_run_distribution(chain, env.model.initial)


@pytest.mark.parametrize("vanish_prob", [0.04, 0.1])
def test_every_published_value(reference, vanish_prob):
    with (reference / "grid_published.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if float(row["vanish_prob"]) == vanish_prob]
    study = exact.grid_study(vanish_prob, greedy="neighbor_value")
    for row, found in zip(rows, study, strict=True):
        assert found.values() == pytest.approx({f: float(row[f]) for f in found.values()}, abs=1e-5)


@pytest.mark.parametrize(
    ("vanish_prob", "greedy", "n_iterations", "expected"),
    [
        (0.04, "neighbor_value", 9, (1.18744, 0.01722, 1.17022, 0.01715)),
        (0.1, "neighbor_value", 8, (1.46484, 0.91990, 0.54495, 0.91112)),
        # These two are from an independent implementation.
        (0.04, "action_value", 9, (1.65283, 0.86400, 0.78883, 0.85285)),
        (0.1, "action_value", 8, (1.55749, 1.08760, 0.46989, 1.02661)),
    ],
)
def test_the_last_iteration(vanish_prob, greedy, n_iterations, expected):
    study = exact.grid_study(vanish_prob, greedy=greedy)
    last = study[-1]
    assert len(study) == n_iterations
    assert (last.a_star, last.a_m, last.ntic, last.unique_agent) == pytest.approx(
        expected, abs=2e-5
    )


@pytest.mark.parametrize(("vanish_prob", "a_0"), [(0.04, 1.68584), (0.1, 1.77562)])
def test_the_start_matters_only_while_the_agent_keeps_to_one_corner(vanish_prob, a_0):
    fixed, uniform = (
        exact.grid_study(vanish_prob, start, "neighbor_value") for start in ("fixed", "uniform")
    )
    for k in (1, 2, 3):
        assert (fixed[k].total, uniform[k].a_star, uniform[k].a_m) == pytest.approx(
            (0, 2, a_0), abs=1e-5
        )
    for a, b in zip(fixed[4:], uniform[4:], strict=True):
        assert a.values() == pytest.approx(b.values(), abs=1e-5)


def test_the_decomposition_changes_only_the_atoms():
    broja, sx = (exact.grid_study(0.1, pid=pid)[-1] for pid in ("broja", "sx"))
    assert (sx.a_m, sx.a_star, sx.ntic) == pytest.approx((broja.a_m, broja.a_star, broja.ntic))
    assert abs(sx.shared - broja.shared) > 0.01


@pytest.mark.parametrize(
    ("vanish_prob", "greedy", "shortfall", "reward_per_step"),
    [
        (0.04, "neighbor_value", 1.34, 0.84),
        (0.04, "action_value", 0, 0.50),
        (0.1, "neighbor_value", 1.08, 0.64),
        (0.1, "action_value", 0, 0.66),
    ],
)
def test_the_published_agent_is_not_optimal(vanish_prob, greedy, shortfall, reward_per_step):
    env = FoodGridEnv(5, vanish_prob, "fixed")
    policy = last_policy(env, greedy)
    chain, occupancy = long_run(env, policy)
    earned = (policy * env.model.expected_rewards()).sum(axis=1)
    lost = exact.policy_iteration(env)[-1].values - np.linalg.solve(
        np.eye(125) - 0.9 * chain, earned
    )
    assert (lost > 1e-9).all() if shortfall else np.abs(lost).max() < 1e-9
    assert (lost.max(), occupancy @ earned) == pytest.approx((shortfall, reward_per_step), abs=5e-3)


@pytest.mark.parametrize(
    ("greedy", "ignored"),
    [("neighbor_value", []), ("action_value", [(0, 4), (4, 3), (20, 2), (24, 1)])],
)
def test_the_optimal_agent_ignores_food_in_the_opposite_corner(greedy, ignored):
    corners = destination_corners(5, last_policy(FoodGridEnv(5, 0.04), greedy)).reshape(25, 5)
    places, foods = np.nonzero(corners[:, 1:] != [1, 2, 4, 8])
    assert list(zip(places, foods + 1, strict=True)) == ignored


def test_the_alignment_of_measure_gives_another_value():
    env = FoodGridEnv(5, 0.04, "fixed")
    policy = last_policy(env, "neighbor_value")
    corners = destination_corners(5, policy)
    chain, occupancy = long_run(env, policy)
    steps = chain.tocoo()
    flows = occupancy[steps.row] * steps.data
    table = JointTable.from_columns(corners[steps.col], corners[steps.row], steps.col % 5, flows)
    assert Measures.from_joint(table).a_m == pytest.approx(0.3533, abs=1e-4)


def test_destinations_are_where_the_agent_stays_and_not_where_it_passes():
    actions = np.array([[RIGHT, RIGHT, STAY], [STAY, STAY, UP], [UP, LEFT, UP]])
    policy = np.eye(5)[actions.ravel().repeat(5)]
    assert destination_corners(3, policy)[::5].tolist() == [2, 2, 2, 0, 0, 2, 0, 0, 2]
    assert (destination_corners(3, np.full((45, 5), 0.2)) == 0b1111).all()


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("vanish_prob", [0, 1])
@pytest.mark.parametrize("greedy", ["action_value", "neighbor_value"])
def test_extreme_grids(size, vanish_prob, greedy):
    for found in exact.grid_study(vanish_prob, "uniform", greedy, size=size):
        assert -1e-9 <= found.a_star <= found.total + 1e-9 <= 4 * (size - 1) + 1e-6


@pytest.mark.parametrize(
    "options",
    [{"vanish_prob": 2}, {"start": "x"}, {"greedy": "x"}, {"pid": "x"}, {"size": 10**6}],
)
def test_bad_input(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        exact.grid_study(**{"vanish_prob": 0.1} | options)
