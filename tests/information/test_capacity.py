import cvxpy as cp
import numpy as np
import pytest
from scipy.special import entr
from scipy.stats import entropy

from autonomy_gym.information.capacity.cascade import Cascade, Stages
from autonomy_gym.information.capacity.solver import capacity, max_noise_entropy, max_output_entropy
from scripts.checks.channels import KINDS, check_channel, random_channel


def channel(rows):
    return Cascade(Stages.from_matrix(np.array(rows, dtype=float)))


def binary_entropy(p):
    return entropy([p, 1 - p], base=2)


@pytest.mark.parametrize("p", [0, 1e-12, 1e-4, 0.1, 0.4999, 0.5, 0.9, 0.999])
def test_closed_forms(p):
    symmetric = [[1 - p, p], [p, 1 - p]]
    erasure = [[1 - p, p, 0], [0, p, 1 - p]]
    z = [[1, 0], [p, 1 - p]]
    capacities = [1 - binary_entropy(p), 1 - p, np.log2(1 + (1 - p) * p ** (p / (1 - p)))]
    for rows, expected in zip([symmetric, erasure, z], capacities, strict=True):
        found = capacity(channel(rows))
        assert found.gap <= 1e-8
        assert found.bits - 1e-13 <= expected <= found.bits + found.gap + 1e-13
    assert max_output_entropy(channel(erasure)).bits == pytest.approx(
        binary_entropy(p) + 1 - p, abs=1e-8
    )
    assert max_noise_entropy(channel(z)).bits == pytest.approx(binary_entropy(p), abs=1e-14)


@pytest.mark.parametrize("shape", [(3, 12), (12, 12), (60, 7)])
def test_agrees_with_cvxpy(shape):
    rows = np.random.default_rng(0).dirichlet(np.full(shape[1], 0.3), shape[0])
    for solve, costs in ((capacity, entr(rows).sum(axis=1)), (max_output_entropy, 0 * rows[:, 0])):
        w = cp.Variable(len(rows), nonneg=True)
        objective = cp.Maximize(cp.sum(cp.entr(w @ rows)) - w @ costs)
        expected = cp.Problem(objective, [cp.sum(w) == 1]).solve(cp.CLARABEL) / np.log(2)
        assert solve(channel(rows)).bits == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
def test_degenerate_channels_get_certificates_that_hold(kind):
    rng = np.random.default_rng(0)
    assert max(check_channel(random_channel(kind, rng)) for _ in range(120)) <= 1e-8


def test_many_inputs_that_share_their_most_likely_output():
    n = 300
    erasure = np.hstack([0.3 * np.eye(n), np.full((n, 1), 0.7)])
    assert capacity(channel(erasure)).bits == pytest.approx(0.3 * np.log2(n), abs=1e-8)


def test_entropies_are_exact_over_the_whole_range_of_doubles():
    p = np.append(np.logspace(-300, 0, 5000), [0, 5e-324])
    rows = np.column_stack([p, 1 - p])
    assert channel(rows).entropies == pytest.approx(entr(rows).sum(axis=1), rel=1e-14, abs=1e-300)
