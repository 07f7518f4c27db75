"""Tables of (S', S, E) from a small LSTM partway through learning the repeating pattern."""

from functools import cache

import gymnasium as gym
import numpy as np
import torch
from sklearn.cluster import KMeans

import autonomy_gym  # noqa: F401 (registers the environments)
from autonomy_gym.information.joint import JointTable

PATTERN, EPISODE_STEPS, N_UNITS, N_BINS = (2, 1, 1), 30, 32, 15
# A fully trained memory is so tidy that its table leaves the solver nothing to do.
TRAINING_STEPS = 15


def rollouts(hide_prob: float, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Memories `(episodes, T+1, units)` and states `(episodes, T)`."""
    observations, states = _episodes(hide_prob, n_samples // EPISODE_STEPS)
    memory = _trained_lstm(hide_prob)(observations)[0].detach().numpy()
    return np.pad(memory, ((0, 0), (1, 0), (0, 0))), states


def binned(memory: np.ndarray, states: np.ndarray) -> JointTable:
    bins = np.digitize(memory, np.linspace(memory.min(), memory.max(), N_BINS + 1)[1:-1])
    return _table(np.unique(bins.reshape(-1, N_UNITS), axis=0, return_inverse=True)[1], states)


def clustered(memory: np.ndarray, states: np.ndarray, n_clusters: int) -> JointTable:
    labels = KMeans(n_clusters, n_init=1, random_state=0).fit_predict(memory.reshape(-1, N_UNITS))
    return _table(labels, states)


def _table(labels: np.ndarray, states: np.ndarray) -> JointTable:
    labels = labels.reshape(len(states), -1)
    return JointTable.from_columns(labels[:, 1:].ravel(), labels[:, :-1].ravel(), states.ravel())


def _episodes(hide_prob: float, n_episodes: int) -> tuple[torch.Tensor, np.ndarray]:
    """The pattern's course does not depend on the actions."""
    env = gym.make("autonomy_gym/RepeatingPattern-v0", pattern=PATTERN, hide_prob=hide_prob)
    steps = []
    for seed in range(n_episodes):
        observation, info = env.reset(seed=seed)
        for _ in range(EPISODE_STEPS):
            steps.append((observation, info["state"]))
            observation, *_, info = env.step(0)
    observations, states = np.array(steps).T.reshape(2, n_episodes, EPISODE_STEPS)
    return torch.eye(env.observation_space.n)[observations], states


@cache
def _trained_lstm(hide_prob: float) -> torch.nn.LSTM:
    observations, states = _episodes(hide_prob, 32)
    right_actions = torch.tensor(PATTERN)[states.ravel() % len(PATTERN)] - 1
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(observations.shape[-1], N_UNITS, batch_first=True)
    head = torch.nn.Linear(N_UNITS, max(PATTERN))
    optimizer = torch.optim.Adam([*lstm.parameters(), *head.parameters()], lr=0.01)
    for _ in range(TRAINING_STEPS):
        optimizer.zero_grad()
        logits = head(lstm(observations)[0]).flatten(0, 1)
        torch.nn.functional.cross_entropy(logits, right_actions).backward()
        optimizer.step()
    return lstm
