"""The order of elimination, beside SuperLU's."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

from autonomy_gym.exact.markov.minimum_degree import minimum_degree_order


def symmetric(pattern):
    return sparse.csr_array(pattern + pattern.T)


def line(n):
    return sparse.eye_array(n, k=1)


def factor_size(links, order="NATURAL"):
    matrix = sparse.csc_array(links + links.shape[0] ** 2 * sparse.eye_array(links.shape[0]))
    return splu(matrix, order, diag_pivot_thresh=0, relax=1, options={"SymmetricMode": True}).L.nnz


GRAPHS = {
    "plane": sparse.kronsum(line(50), line(40)),
    "cube": sparse.kronsum(sparse.kronsum(line(12), line(12)), line(12)),
    "random": sparse.random_array((1000, 1000), density=0.003, rng=0),
    "twins": sparse.kron(
        sparse.kronsum(line(15), line(15)) + sparse.eye_array(225), np.ones((3, 3))
    ),
    "tree": sparse.coo_array(
        (np.ones(999), (np.arange(1, 1000), np.arange(999) // 2)), (1000, 1000)
    ),
    "wheel": line(1000) + sparse.coo_array(np.eye(1000, 1) * np.ones(1000)),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_the_fill_is_near_that_of_superlu(name):
    links = symmetric(GRAPHS[name])
    order = minimum_degree_order(links, np.inf)
    assert factor_size(links[order][:, order]) <= 1.2 * factor_size(links, "MMD_AT_PLUS_A")


def test_every_state_comes_once():
    rng = np.random.default_rng(0)
    for _ in range(300):
        n = rng.integers(1, 200)
        links = symmetric(sparse.random_array((n, n), density=10 ** rng.uniform(-3, 0), rng=rng))
        assert sorted(minimum_degree_order(links, np.inf)) == list(range(n))


def test_it_gives_up_just_past_the_cost_of_elimination():
    cliques = symmetric(sparse.kron(sparse.eye_array(20), np.ones((50, 50))))
    cost = 20 * 2 / 3 * 50**3
    assert minimum_degree_order(cliques, 1.01 * cost) is not None
    assert minimum_degree_order(cliques, 0.99 * cost) is None
