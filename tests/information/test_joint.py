import numpy as np
import pytest
from scipy import sparse, stats

import autonomy_gym as ag
from autonomy_gym.information.joint import JointTable, as_table, number_pairs
from autonomy_gym.information.shannon import shannon_terms


def entries(table):
    return {tuple(map(int, row[:3])): row[3] for row in zip(*table, strict=True)}


def test_repeated_triples_are_summed_and_the_input_is_left_alone():
    big = 2**63 - 1
    columns = np.array([[5, big, 5, 7], [0, 1, 0, 0], [2, 2, 2, 2]])
    weights = np.array([1.0, 2.0, 4.0, 0.0])
    table = JointTable.from_columns(*columns, weights)
    assert entries(table) == {(5, 0, 2): 5.0, (big, 1, 2): 2.0}
    assert columns[0].tolist() == [5, big, 5, 7]
    assert weights.tolist() == [1.0, 2.0, 4.0, 0.0]


@pytest.mark.parametrize(("low", "shift"), [(-40, 40), (0, 40), (-40, 0), (0, 0)])
def test_pairs_are_numbered_in_order_of_appearance(low, shift):
    first, second = np.random.default_rng(0).integers(low, 40, size=(2, 5000)) << shift
    seen = {}
    expected = [seen.setdefault(pair, len(seen)) for pair in zip(first, second, strict=True)]
    numbers, count = number_pairs(first, second)
    assert (numbers.tolist(), count) == (expected, len(seen))


def test_all_forms_agree():
    counts = np.random.default_rng(0).integers(3, size=(3, 4, 2))
    labeled = {(f"t{t}", (x, None), y / 2): counts[t, x, y] for t, x, y in np.ndindex(3, 4, 2)}
    single = counts.astype(np.float32)
    forms = [counts.tolist(), single, np.asfortranarray(counts), sparse.coo_array(counts), labeled]
    for joint in forms:
        assert vars(ag.decompose(joint)) == pytest.approx(vars(ag.decompose(counts)), abs=1e-8)


def test_a_sparse_array_may_repeat_its_coordinates():
    joint = sparse.coo_array(([1, 2, 3], ([0, 0, 1], [0, 0, 1], [0, 0, 1])))
    assert entries(as_table(joint)) == {(0, 0, 0): 3.0, (1, 1, 1): 3.0}


@pytest.mark.parametrize(
    ("joint", "message"),
    [
        (np.ones((2, 2)), "axes"),
        (sparse.csr_array(np.ones((2, 2))), "axes"),
        (np.zeros((2, 2, 2)), "all zero"),
        ({}, "empty"),
        ([[[1.0, -0.1]]], "negative"),
        ([[[1.0, np.nan]]], "NaN"),
        ([[[1.0, np.inf]]], "infinite"),
        ([[[1.0, None]]], "NaN"),
        ([[[1.0, 1j]]], "probabilities or counts"),
        ([[[1.0, 1.0], [1.0]]], "3-D array"),
        ({(0, 0, 0): "half"}, "probabilities or counts"),
        ({(0, 0, 0): [1, 2]}, "probabilities or counts"),
        ({(0, 0): 1.0}, "key"),
        ("table.csv", "3-D array"),
        (None, "3-D array"),
    ],
)
def test_bad_tables_are_refused(joint, message):
    with pytest.raises(ValueError, match=message):
        ag.decompose(joint)


@pytest.mark.parametrize(
    ("columns", "message"), [(([0, 1], [0], [0]), "one length"), (([0.5], [0], [0]), "integer")]
)
def test_bad_columns_are_refused(columns, message):
    with pytest.raises(ValueError, match=message):
        JointTable.from_columns(*columns)


def test_shannon_terms_match_scipy():
    joint = np.random.default_rng(0).random((3, 4, 5))

    def entropy(*dropped):
        return stats.entropy(joint.sum(axis=dropped).ravel(), base=2)

    terms = shannon_terms(joint)
    assert terms.entropy == pytest.approx(entropy(1, 2))
    assert terms.given_1 == pytest.approx(entropy(2) - entropy(0, 2))
    assert terms.information_2 == pytest.approx(entropy(1, 2) + entropy(0, 1) - entropy(1))
    assert terms.information_both == pytest.approx(entropy(1, 2) + entropy(0) - entropy())
