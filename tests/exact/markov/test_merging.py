import numpy as np
import pytest
from numpy.testing import assert_allclose

from autonomy_gym.exact import chain_measures, merge_states


def test_merged_steps_follow_bayes_rule():
    chain = np.random.default_rng(0).dirichlet(np.ones(6), 6)
    occupancy = np.linalg.matrix_power(chain, 200)[0]
    belongs = np.eye(2)[np.arange(6) % 2]
    flows = belongs.T @ (occupancy[:, None] * chain) @ belongs
    merged = merge_states(chain, np.eye(6)[0], lambda state: "odd" if state % 2 else "even")
    assert merged.labels == ["even", "odd"]
    assert_allclose(merged.distribution, flows.sum(axis=1))
    assert_allclose(merged.transitions.toarray(), flows / flows.sum(axis=1, keepdims=True))


def test_labels_that_the_long_run_leaves_are_dropped():
    merged = merge_states([[0, 1, 0], [0, 0, 1], [0, 1, 0]], [1, 0, 0], [frozenset(), "a", (1, 2)])
    assert merged.labels == ["a", (1, 2)]
    assert merged.transitions.toarray().tolist() == [[0, 1], [1, 0]]


def test_measures_of_a_counter_whose_environment_is_its_last_bit():
    cycle = np.roll(np.eye(8), 1, axis=1)
    found = chain_measures(cycle, cycle[0], range(8), np.arange(8) % 2)
    assert (found.a_star, found.a_m, found.shared) == pytest.approx((3, 2, 1), abs=1e-6)


@pytest.mark.parametrize(
    ("label", "message"), [([0], "each of the 2 states"), (lambda state: {state}, "hashable")]
)
def test_bad_labels(label, message):
    with pytest.raises(ValueError, match=message):
        merge_states(np.eye(2), [1, 0], label)
