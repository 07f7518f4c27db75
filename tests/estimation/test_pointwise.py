"""Each step's value, against the definitions counted by hand and against the plain estimate."""

from math import log2

import numpy as np
import pytest

import autonomy_gym as ag
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.information.measures import ATOMS, FIELDS
from tests.support import by_definition


def noisy_machine(lengths=(40, 7, 90, 1, 62)):
    rng = np.random.default_rng(0)
    update = rng.dirichlet(np.full(4, 0.3), size=(4, 3))
    memories, states = [], []
    for length in lengths:
        states.append(rng.integers(3, size=length))
        memories.append([int(rng.integers(4))])
        for state in states[-1]:
            memories[-1].append(int(rng.choice(4, p=update[memories[-1][-1], state])))
    return memories, states


def blurry(memories):
    rng = np.random.default_rng(1)
    return [np.eye(4)[rows] + rng.normal(0, 0.4, (len(rows), 4)) for rows in memories]


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("history", [0, 2])
def test_each_step_has_the_value_of_the_definition(field, history):
    memories, states = noisy_machine()
    triples = [
        (memory[t + 1], memory[t], tuple(seen[t - history : t + 1]))
        for memory, seen in zip(memories, states, strict=True)
        for t in range(history, len(seen))
    ]
    counts = {triple: triples.count(triple) for triple in triples}
    episodes = ag.Trajectories.from_episodes(memories, states)
    values = ag.pointwise(episodes, field, ag.Bins(), history)
    assert values == pytest.approx([by_definition(counts, triple)[field] for triple in triples])


@pytest.mark.parametrize("options", [{}, {"history": 1, "burn_in": 3}, {"condition_on_time": True}])
@pytest.mark.parametrize("reactive", [False, True])
def test_the_mean_is_the_estimate_by_plain_counts(options, reactive):
    memories, states = noisy_machine([12] * 40)
    episodes = ag.Trajectories.from_episodes(blurry(memories), states, reactive=reactive)
    estimate = ag.Estimator(ag.Bins(2), pid="sx", **options)(episodes)
    for field in FIELDS:
        values = ag.pointwise(episodes, field, ag.Bins(2), **options)
        assert len(values) == estimate.diagnostics.n_samples
        assert values.mean() == pytest.approx(getattr(estimate, field), abs=1e-10)


def test_a_blurred_memory_pools_all_draws_of_its_symbols():
    memories, states = noisy_machine([50] * 10)
    episodes = ag.Trajectories.from_episodes(blurry(memories), states)
    samples = Samples.of(episodes, 0, 0, False)
    symbols = ag.Clusters().symbols(samples, np.random.default_rng(3))
    assert len(symbols.draws) > 1
    counts = np.zeros([np.max(symbols.draws) + 1] * 2 + [3])
    for labels in symbols.draws:
        np.add.at(counts, (labels[samples.after], labels[samples.before], symbols.env), 1)
    values = ag.pointwise(episodes, "ntic", seed=3)
    assert values.shape == (500,)
    assert values.mean() == pytest.approx(ag.Measures.from_joint(counts).ntic)


def test_xor_has_the_published_atoms_at_every_step():
    """Makkeh, Gutknecht and Wibral (2021) give a shared information of log2(2/3)."""
    pairs = [(s, e) for s in (0, 1) for e in (0, 1)] * 3
    memories = np.array([[[s], [s ^ e]] for s, e in pairs])
    episodes = ag.Trajectories.from_episodes(memories, [[e] for _, e in pairs])
    assert ag.pointwise(episodes, "shared") == pytest.approx([log2(2 / 3)] * 12)
    assert ag.pointwise(episodes, "synergy") == pytest.approx([log2(4 / 3)] * 12)


def test_broja_and_bad_arguments_are_refused():
    memories, states = noisy_machine()
    episodes = ag.Trajectories.from_episodes(memories, states)
    for atom in ATOMS:
        with pytest.raises(ValueError, match="BROJA has no pointwise form"):
            ag.pointwise(episodes, atom, pid="broja")
    assert (ag.pointwise(episodes, "a_m", pid="broja") == ag.pointwise(episodes, "a_m")).all()
    with pytest.raises(ValueError, match="measure must be one of 'a_m'"):
        ag.pointwise(episodes, "A_0")
    with pytest.raises(ValueError, match="from_episodes"):
        ag.pointwise(memories, "a_m")
