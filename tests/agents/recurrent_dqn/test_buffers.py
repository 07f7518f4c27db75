import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st

from autonomy_gym.agents.recurrent_dqn import SequenceReplayBuffer

GAMMA = 0.5


def filled(capacity, n_envs, n_steps, end_prob, seed=0):
    """Each observation is (environment, episode, step of the episode, time of storing)."""
    buffer = SequenceReplayBuffer(
        capacity * n_envs,
        spaces.Box(0, np.inf, (4,)),
        spaces.Discrete(2),
        n_envs=n_envs,
        memory_shape=(2, 1, 4),
    )
    rng = np.random.default_rng(seed)
    now = np.zeros((n_envs, 4), np.float32)
    now[:, 0] = range(n_envs)
    for _ in range(n_steps):
        after, dones = now + np.float32([0, 0, 1, 1]), rng.random(n_envs) < end_prob
        # Even episodes are truncated and odd ones terminate. The reward tells which.
        terminated = dones & (now[:, 1] % 2 == 1)
        infos = [{"TimeLimit.truncated": cut} for cut in dones & ~terminated]
        buffer.add_memory(now[:, None, None], after[:, None, None], dones)
        buffer.add(now, after, now[:, 3] % 2, terminated, dones, infos)
        now = after.copy()
        now[dones, 1] += 1
        now[dones, 2] = 0
    return buffer


def sample(buffer, batch_size, length, burn_in, n_batches=1):
    rng = np.random.default_rng(1)
    return list(
        buffer.sample_sequences(
            n_batches, batch_size, length=length, burn_in=burn_in, gamma=GAMMA, rng=rng
        )
    )


@given(
    capacity=st.integers(1, 30),
    n_envs=st.integers(1, 3),
    n_steps=st.integers(1, 70),
    end_prob=st.sampled_from([0, 0.1, 0.5, 1]),
    length=st.integers(1, 9),
    burn_in=st.integers(0, 5),
)
def test_a_sequence_is_a_stretch_of_one_episode(
    capacity, n_envs, n_steps, end_prob, length, burn_in
):
    (batch,) = sample(filled(capacity, n_envs, n_steps, end_prob), 30, length, burn_in)
    oldest = max(0, n_steps - capacity)
    assert (batch.observations[..., :2] == batch.observations[0, :, :2]).all()
    for b in range(30):
        waited, learned = batch.waiting[:, b].sum(), int(batch.weights[:, b].sum())
        assert batch.waiting[:waited, b].all()
        assert batch.weights[:learned, b].all()
        read = batch.observations[waited : burn_in + learned + 1, b]
        assert learned > 0
        assert (np.diff(read, axis=0) == [0, 0, 1, 1]).all()
        assert not waited or read[0, 2] == 0 or read[0, 3] == oldest
        assert (batch.memory[b] == read[0]).all()
        assert (batch.next_memory[b] == read[1]).all()
        assert (batch.actions[:learned, b] == read[-learned - 1 : -1, 3] % 2).all()
    assert (batch.discounts == GAMMA * (1 - batch.rewards)).all()


def test_every_stored_step_is_learned_from_about_as_often():
    batches = sample(filled(60, 2, 100, end_prob=0.05), 50, length=8, burn_in=2, n_batches=100)
    steps = np.concatenate([b.observations[2:-1][b.weights > 0] for b in batches])
    _, counts = np.unique(steps, axis=0, return_counts=True)
    assert len(batches) == 100
    assert len(counts) == 120
    assert np.median(counts) == pytest.approx(counts.mean(), rel=0.2)


def test_an_empty_buffer_says_so():
    with pytest.raises(ValueError, match="empty"):
        sample(filled(5, 1, 0, 0), 1, 1, 0)
