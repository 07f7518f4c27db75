from itertools import pairwise

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose

from autonomy_gym.exact import policy_iteration
from autonomy_gym.exact.planning import uniform_over_best


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1"])
def test_the_iterates_rise_to_the_values_of_value_iteration(env_id):
    table = gym.make(env_id).unwrapped.P
    values = np.zeros(len(table))
    for _ in range(250):
        values = [
            max(
                sum(p * (r + 0.9 * values[s] * (not end)) for p, s, r, end in o)
                for o in row.values()
            )
            for row in table.values()
        ]
    zero, *iterates = policy_iteration(env_id)
    assert not zero.values.any()
    assert all((b.values >= a.values - 1e-7).all() for a, b in pairwise(iterates))
    assert_allclose(iterates[-1].values, values, atol=1e-7)


def test_an_optimal_first_policy_is_evaluated_once():
    best = policy_iteration("TMaze-v0")[-1]
    assert best.values[0] == pytest.approx(0.9**10)
    assert len(policy_iteration("TMaze-v0", first_policy=best.greedy_policy.argmax(axis=1))) == 2


def test_noise_splits_no_tie():
    tie = 0.123456785
    policy = uniform_over_best(np.array([[tie - 1e-15, tie + 1e-15, tie - 1e-7]]))
    assert policy.tolist() == [[0.5, 0.5, 0]]


@pytest.mark.parametrize(
    "options", [{"discount": 1}, {"discount": -1}, {"first_policy": 2}, {"first_policy": [0, 1]}]
)
def test_bad_input(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        policy_iteration("Parity-v0", **options)
