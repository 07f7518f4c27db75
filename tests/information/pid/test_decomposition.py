import json
import subprocess
import sys
from math import log2

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import autonomy_gym as ag
from autonomy_gym.information.joint import JointTable
from scripts.checks.solver import judge
from scripts.checks.tables import FAMILIES, random_table

ATOMS = ("shared", "unique_1", "unique_2", "synergy")
AND_INFORMATION = 1.5 - 0.75 * log2(3)
tables = st.builds(random_table, st.sampled_from(list(FAMILIES)), st.integers(0, 10**6))
methods = st.sampled_from(["broja", "sx"])


def atoms(joint, method="broja"):
    result = ag.decompose(joint, method)
    return [getattr(result, name) for name in ATOMS]


def gate(function):
    return {(function(x, y), x, y): 0.25 for x in (0, 1) for y in (0, 1)}


@pytest.mark.parametrize(
    ("joint", "expected"),
    [
        (gate(lambda x, y: x ^ y), [0, 0, 0, 1]),
        (gate(lambda x, y: x & y), [AND_INFORMATION, 0, 0, 0.5]),
        (gate(lambda x, y: x + y), [0.5, 0, 0, 1]),
        (gate(lambda x, y: (x, y)), [0, 1, 1, 0]),
        (gate(lambda x, y: x), [0, 1, 0, 0]),
        ({(0, 0, 0): 1, (1, 1, 1): 1}, [1, 0, 0, 0]),
    ],
)
def test_broja_on_the_gates(joint, expected):
    assert atoms(joint) == pytest.approx(expected, abs=ag.decompose(joint).gap + 1e-14)


def test_sx_on_xor():
    expected = [log2(2 / 3), log2(3 / 2), log2(3 / 2), log2(4 / 3)]
    assert atoms(gate(lambda x, y: x ^ y), "sx") == pytest.approx(expected)


def test_sx_follows_its_definition():
    p = random_table("sparse", 3)
    p, expected = p / p.sum(), 0.0
    for t, x, y in np.argwhere(p):
        either = np.logical_or.outer(np.arange(p.shape[1]) == x, np.arange(p.shape[2]) == y)
        expected += p[t, x, y] * log2(p[t][either].sum() / p[:, either].sum() / p[t].sum())
    assert ag.decompose(p, "sx").shared == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("method", ["broja", "sx"])
def test_published_gates(reference, method):
    for case in json.loads((reference / "gates.json").read_text()):
        joint = {tuple(outcome[:3]): outcome[3] for outcome in case["outcomes"]}
        expected = [case[method][name] for name in ATOMS]
        assert atoms(joint, method) == pytest.approx(expected, abs=1e-7), case["name"]


def test_reference_tables(reference):
    with np.load(reference / "pid_tables.npz") as stored:
        for name in {key.split("/")[0] for key in stored}:
            joint = JointTable.from_columns(*stored[f"{name}/index"].T, stored[f"{name}/p"])
            assert atoms(joint)[1] == pytest.approx(stored[f"{name}/unique_1"], abs=1e-7), name


@pytest.mark.parametrize("family", FAMILIES)
def test_broja_is_certified_consistent_and_agrees_with_cvxpy(family):
    rng = np.random.default_rng(0)
    assert [judge(random_table(family, seed), rng) for seed in range(8)] == [None] * 8


@given(tables, methods, st.integers(0, 1000))
def test_relabeling_and_swapping_the_sources(table, method, seed):
    rng = np.random.default_rng(seed)
    mirrored = table[np.ix_(*map(rng.permutation, table.shape))].transpose(0, 2, 1)
    shared, unique_1, unique_2, synergy = atoms(table, method)
    assert atoms(mirrored, method) == pytest.approx([shared, unique_2, unique_1, synergy], abs=2e-8)


@given(tables, methods, st.sampled_from([1e-6, 3.0, 1e12, 1.7e308]))
def test_scaling_the_counts(table, method, largest):
    scaled = table / table.max() * largest
    assert atoms(scaled, method) == pytest.approx(atoms(table, method), abs=2e-8)


@given(st.integers(0, 10**6))
def test_atoms_add_over_independent_systems(seed):
    first, second = random_table("sparse", seed, 4), random_table("dense", seed, 3)
    expected = np.add(atoms(first), atoms(second))
    assert atoms(np.kron(first, second)) == pytest.approx(expected, abs=3e-8)


@given(tables)
def test_a_function_of_one_source_gives_exact_zeros(table):
    sources = table.sum(axis=0)
    joint = np.equal.outer(np.arange(3), np.arange(len(sources)) % 3)[:, :, None] * sources
    assert atoms(joint)[2:] == [0.0, 0.0]
    assert atoms(joint.transpose(0, 2, 1))[1::2] == [0.0, 0.0]


@pytest.mark.parametrize("method", ["broja", "sx"])
def test_a_single_outcome_gives_plain_zeros(method):
    values = vars(ag.decompose({("a", "b", "c"): 7}, method)).values()
    assert [(type(value), repr(value)) for value in values] == [(float, "0.0")] * 5


@pytest.mark.parametrize("method", ["broja", "sx"])
@pytest.mark.parametrize("tiny", [1e-12, 1e-300, 5e-324])
def test_tiny_masses_change_next_to_nothing(method, tiny):
    joint = gate(lambda x, y: x & y)
    perturbed = {key: 40 * p for key, p in joint.items()} | {(1, 0, 1): tiny, (2, 2, 2): tiny}
    assert atoms(perturbed, method) == pytest.approx(atoms(joint, method), abs=2e-8)


def test_the_alphabets_may_be_huge():
    coords = np.array(list(gate(lambda x, y: x & y))).T * 10**6
    assert atoms(sparse.coo_array((np.ones(4), tuple(coords))))[3] == pytest.approx(0.5)


def test_an_unknown_method_is_refused():
    with pytest.raises(ValueError, match="method must be one of 'broja', 'sx'"):
        ag.decompose(np.ones((2, 2, 2)), "mmi")


def test_importing_loads_neither_cvxpy_nor_torch():
    script = "import sys, autonomy_gym; autonomy_gym.decompose; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cvxpy", "torch"} & set(loaded)
