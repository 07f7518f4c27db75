import dataclasses
import enum

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import autonomy_gym as ag
from autonomy_gym.estimation import Estimator, Trajectories
from autonomy_gym.estimation.labels import label_rows
from autonomy_gym.estimation.states import tabulate_states
from autonomy_gym.estimation.trajectories import VERSION_KEY
from scripts.checks import machines


@pytest.fixture(scope="module")
def xor():
    """Memory `(20, 31, 8)`, its labels `(20, 31)` and E `(20, 30)` of a parity machine."""
    rng = np.random.default_rng(0)
    states, env = machines.from_rule(2, 2, np.bitwise_xor).run([30] * 20, rng)
    return np.array(machines.embed(states, 8, rng), np.float32), np.array(states), np.array(env)


class Light(enum.Enum):
    RED, GREEN = range(2)


@dataclasses.dataclass
class Pose:
    place: tuple
    carried: str | None


@pytest.mark.parametrize(
    "pair",
    [
        ("on", "only"),
        (1, "1"),
        ((1, 23), (12, 3)),
        ((0,), (0, 0)),
        ({"a": 1, "b": "x"}, {"b": "y", "a": 1}),
        ({"a": 0}, {"b": 0}),
        (np.eye(3), np.eye(3)[::-1]),
        ((np.zeros(2), 0.5, ("x", None)), (np.zeros(3), 0.5, ("x", None))),
        (2**62, 2**62 + 1),
        ((2**62, 0.5), (2**62 + 1, 0.5)),
        (0.25, 0.250001),
        (None, 0),
        (b"a", b"b"),
        ({1, 2}, {2, 3}),
        tuple(Light),
        (Pose((0, 1), None), Pose((0, 1), "key")),
        (torch.zeros(2), torch.ones(2)),
    ],
    ids=str,
)
def test_every_kind_of_state_reads_like_integers_and_survives_a_file(xor, pair, tmp_path):
    _, labels, env = xor
    trajectories = Trajectories.from_episodes(labels, [[pair[e] for e in row] for row in env])
    trajectories.save(tmp_path / "rollouts.npz")
    measures = Estimator()(trajectories)
    assert measures.values() == pytest.approx(ag.estimate(labels, env).values(), abs=1e-9)
    assert Estimator()(Trajectories.load(tmp_path / "rollouts.npz")) == measures


STATES = st.recursive(
    st.sampled_from([0, 1, -0.0, 1.5, "", "1", None, 2**70]),
    lambda parts: (
        st.lists(parts, max_size=2).map(tuple) | st.dictionaries(st.sampled_from("ab"), parts)
    ),
    max_leaves=4,
)


@given(st.lists(STATES, min_size=2, max_size=8))
def test_rows_are_equal_exactly_when_states_are(states):
    labels = label_rows(tabulate_states([states])[0])
    assert (labels[:, None] == labels).tolist() == [[a == b for b in states] for a in states]


def test_arrays_lists_and_tensors_agree(xor):
    memory, _, env = xor
    expected = ag.estimate(memory, env)
    tensor = torch.tensor(memory, requires_grad=True)
    assert ag.estimate(list(memory), env.tolist()) == expected
    assert ag.estimate(tensor, torch.tensor(env)) == expected
    assert ag.estimate([list(episode) for episode in tensor], env) == expected
    assert ag.estimate(memory.reshape(20, 31, 2, 4), env) == expected
    assert ag.estimate(tensor.bfloat16(), env).a_m == pytest.approx(expected.a_m)


@pytest.mark.parametrize("kind", [0, 1], ids=["floats", "labels"])
def test_one_run_needs_no_list_around_it(xor, kind):
    memory, env = xor[kind][0], xor[2][0]
    alone, listed = (Trajectories.from_episodes(*run) for run in ((memory, env), ([memory], [env])))
    assert Estimator()(alone) == Estimator()(listed)
    assert Trajectories.from_episodes(memory, None, reactive=True).lengths.tolist() == [30]


@pytest.mark.parametrize(
    ("shape", "arrange"),
    [
        ((300, 9), lambda s, e: (s[..., None].astype(float), e)),
        ((1, 3000), lambda s, e: (np.eye(2, dtype=int)[s[0]], e[0, :, None])),
        ((1, 3000), lambda s, e: (np.eye(2)[s[0]], pd.DataFrame({"key": e[0], "room": "hall"}))),
        ((30, 100), lambda s, e: ([*map(pd.DataFrame, s)], [*map(pd.Series, e)])),
    ],
    ids=["short episodes of one float", "one run of integer rows", "a table", "lists of tables"],
)
def test_the_one_reading_that_fits_is_taken(shape, arrange):
    n_episodes, n_steps = shape
    parity = machines.from_rule(2, 2, np.bitwise_xor)
    states, env = parity.run([n_steps] * n_episodes, np.random.default_rng(0))
    measures = ag.estimate(*arrange(np.array(states), np.array(env)))
    assert measures.a_m == pytest.approx(1, abs=0.01)
    assert measures.diagnostics.n_samples == n_episodes * n_steps


@pytest.mark.parametrize("memory_type", [float, int])
@pytest.mark.parametrize("env_type", [float, int])
@pytest.mark.parametrize("arrange", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_a_matrix_that_fits_two_readings_is_refused(memory_type, env_type, arrange):
    values = np.random.default_rng(0).normal(0, 3, (1000, 9))
    memory, env = values[:, :5].astype(memory_type), values[:, 5:].astype(env_type)
    with pytest.raises(ValueError, match=r"off by one.*memory\[\.\.\., None\]"):
        Trajectories.from_episodes(arrange(memory), arrange(env))
    assert len(Trajectories.from_episodes(memory[..., None], env).lengths) == 1000
    assert len(Trajectories.from_episodes(arrange(memory), arrange(env[1:])).lengths) == 1


def test_the_advice_for_a_missing_value_can_be_followed_in_a_table(xor):
    table = pd.DataFrame({"bit": xor[2][0], "speed": 0.5})
    table.loc[3, "speed"] = None
    with pytest.raises(ValueError, match=r"step 3 .*fillna\(-1\)"):
        Trajectories.from_episodes(xor[0][0], table)
    assert Trajectories.from_episodes(xor[0][0], table.fillna(-1)).lengths.tolist() == [30]


@pytest.mark.parametrize(
    "values",
    [
        np.array([-0.0, 1.5, 0.0]),
        np.array(["ab", "b", "ab"]),
        np.array(["ab", "b", "ab"], np.dtypes.StringDType()),
        np.array([None, "b", None]),
        np.array([(1, -0.0), (1, 2), (1, 0)], np.dtype("i1, f8", align=True)),
        np.eye(300, dtype=np.uint8)[[299, 298, 299]].reshape(3, 10, 10, 3),
        np.eye(3, dtype=bool)[[0, 1, 0]][:, ::-1],
    ],
    ids=lambda values: str(values.dtype),
)
def test_equal_rows_of_any_type_get_one_label(values):
    assert label_rows(values).tolist() == [0, 1, 0]
    assert label_rows(values[:0]).tolist() == []


def test_no_triple_spans_two_episodes_and_empty_ones_are_skipped():
    memory = [[0] * 31, [1], [1] * 31, [], [0] * 2, [1] * 2]
    env = [[0] * max(len(episode) - 1, 0) for episode in memory]
    measures = ag.estimate(memory, env, ag.Bins())
    assert (measures.a_star, measures.diagnostics.n_samples) == (pytest.approx(1), 62)


def spoiled(array, value):
    array = array.astype(float)
    array[3, 7] = value
    return array


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda m, e: (spoiled(m, np.nan), e), "memory is NaN or infinite at step 7 of episode 3"),
        (lambda m, e: (spoiled(m, -np.inf), e), "memory is NaN or infinite"),
        (
            lambda m, e: (m, spoiled(e, np.nan)),
            "env_states is NaN or infinite at step 7 of episode 3",
        ),
        (lambda m, e: (m[:, 1:], e), "30 memories and 30 environment states.*by one"),
        (lambda m, e: (m, e[:, 1:]), "31 memories and 29 environment states"),
        (lambda m, e: (m[0, 1:], e[0]), "30 memories and 30 environment states"),
        (lambda m, e: (m[:, 1:, 0], e), "30 memories and 30 environment states"),
        (lambda m, e: (m[0, 1:, :5], m[0, 1:, :2]), "30 memories and 30 environment states"),
        (lambda m, e: (m, e[1:]), "20 episodes and env_states has 19"),
        (lambda m, e: (m[..., 0].astype(int), e[2:]), "20 memories and 18 environment states"),
        (lambda m, e: ([m[0], m[1, :, :4]], e[:2]), "4 units in episode 1"),
        (lambda m, e: (m[:1, :5], e[:1, :4]), "too few samples: 4"),
        (lambda m, e: ([], []), "too few samples"),
        (lambda m, e: (m, None), "env_states is None"),
        (lambda m, e: (m, {"position": e}), "env_states must be a list or an array"),
        (lambda m, e: (m.astype(str), e), "must hold numbers"),
        (lambda m, e: (m, [[object()] * 30] * 20), "can't be compared by its value"),
    ],
)
def test_bad_recordings_name_the_cause(xor, spoil, message):
    with pytest.raises(ValueError, match=message):
        ag.estimate(*spoil(xor[0], xor[2]))


def test_a_file_keeps_the_choices_of_s_and_e(xor, tmp_path):
    names = {"agent_state": "hidden", "env_state": "observation"}
    Trajectories.from_episodes(xor[0], None, reactive=True, **names).save(tmp_path / "a.npz")
    measures = Estimator()(Trajectories.load(tmp_path / "a.npz"))
    assert (measures.agent_state, measures.env_state, measures.a_m) == ("hidden", "observation", 0)
    assert [path.name for path in tmp_path.iterdir()] == ["a.npz"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path, _: path.write_bytes(path.read_bytes()[:2000]), "truncated"),
        (lambda path, _: path.write_bytes(b""), "truncated"),
        (lambda path, _: path.write_text("a,b\n1,2\n"), "not an .npz file"),
        (lambda path, _: np.savez(path, weights=np.ones(3)), "no rollouts saved by autonomy-gym"),
        (lambda path, a: np.savez(path, **a | {"memory": np.array([{}])}), "plain arrays"),
        (lambda path, a: np.savez(path, **a | {VERSION_KEY: 3}), "version 3.*Upgrade"),
        (lambda path, a: np.savez(path, **a | {"lengths": [5]}), "damaged"),
        (lambda path, _: np.savez(path, **{VERSION_KEY: 1}), "damaged"),
    ],
)
def test_bad_files_name_the_cause(xor, tmp_path, spoil, message):
    path = tmp_path / "rollouts.npz"
    Trajectories.from_episodes(xor[0], xor[2]).save(path)
    with np.load(path) as archive:
        arrays = dict(archive)
    spoil(path, arrays)
    with pytest.raises(ValueError, match=message):
        Trajectories.load(path)
