"""Trained networks to calibrate the estimator on: `python -m scripts.checks.networks`.

Weights and rollouts are kept in `FOLDER`, so an interrupted run goes on where it stopped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import popgym  # noqa: F401
import torch
from gymnasium.spaces import Discrete, flatdim

import autonomy_gym as ag
from autonomy_gym._utils.files import atomic_write
from autonomy_gym.envs.making import make_env
from autonomy_gym.experiments.presets import build_model, preset_for

FOLDER = Path("runs/calibration")
N_SAMPLES, N_REFERENCE = 3_000, 60_000


class Gru(torch.nn.Module):
    """An agent that sees the observation, and imitates a teacher that sees the state."""

    def __init__(self, env: gym.Env, n_units: int = 32) -> None:
        super().__init__()
        self.is_discrete = isinstance(env.observation_space, Discrete)
        self.gru = torch.nn.GRU(flatdim(env.observation_space), n_units, batch_first=True)
        self.head = torch.nn.Linear(n_units, env.action_space.n)

    def encode(self, observations: Any) -> torch.Tensor:
        inputs = torch.as_tensor(np.asarray(observations))
        # The pole's angle stays within a tenth of a radian.
        return torch.eye(self.gru.input_size)[inputs] if self.is_discrete else 10 * inputs.float()

    def initial_state(self, n: int) -> torch.Tensor:
        return torch.zeros(n, self.gru.hidden_size)

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        with torch.no_grad():
            state = self.gru(self.encode(observation)[:, None], torch.as_tensor(state)[None])[1][0]
            return self.head(state).argmax(dim=1).numpy(), state

    def imitate(self, env: gym.Env, teacher: Callable[[Any], int], n_updates: int) -> None:
        """Fit the teacher's actions in 256 episodes in which one action in five is random."""
        rng, inputs, targets = np.random.default_rng(0), [], []
        for seed in range(256):
            observation, seen, taught, done = env.reset(seed=seed)[0], [], [], False
            while not done and len(seen) < 60:
                seen.append(observation)
                taught.append(int(teacher(env.unwrapped)))
                action = rng.integers(env.action_space.n) if rng.random() < 0.2 else taught[-1]
                observation, _, terminated, truncated, _ = env.step(int(action))
                done = terminated or truncated
            inputs.append(self.encode(seen))
            targets.append(torch.tensor(taught))
        pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        inputs, targets = pad(inputs), pad(targets, padding_value=-100)
        optimizer = torch.optim.Adam(self.parameters(), 1e-2)
        for _ in range(n_updates):
            batch = rng.integers(len(inputs), size=32)
            logits = self.head(self.gru(inputs[batch])[0])
            loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), targets[batch])
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(self.parameters(), 1)
            optimizer.step()


def play_pattern(env: Any) -> int:
    return env.get_state() % 3 == 0


def balance(env: Any) -> int:
    return np.dot(env.state, [0.3, 0.6, 10, 2]) > 0


# Each task's id and settings, and the teacher of a GRU.
TASKS: dict[str, tuple[str, dict[str, Any], Callable[[Any], int] | None]] = {
    "demo": ("RepeatingPattern-v0", {"hide_prob": 0.9}, play_pattern),
    "pattern": ("RepeatingPattern-v0", {"hide_prob": 0.5}, play_pattern),
    "parity": ("Parity-v0", {}, lambda env: env.get_state() // 2),
    "T-maze": ("TMaze-v0", {}, lambda env: env.get_state() % 2),
    "food grid": ("FoodGrid-v0", {}, None),
    "RepeatPrevious": ("popgym-RepeatPreviousEasy-v0", {}, None),
    "RepeatFirst": ("popgym-RepeatFirstEasy-v0", {}, lambda env: env.card),
    "CartPole": ("popgym-PositionOnlyCartPoleEasy-v0", {}, balance),
    "Hopper": ("Hopper-v5", {}, None),
}


@dataclass(frozen=True)
class Network:
    """An LSTM trained by "PPO" or "DQN" for `budget` steps, or a "GRU" for as many updates."""

    agent: str
    task: str
    env_state: str
    budget: int | None = None
    is_held_out: bool = False

    @property
    def name(self) -> str:
        return f"{self.agent}, {self.task}"

    def path(self, file: str) -> Path:
        return FOLDER / f"{self.agent}-{self.task}".replace(" ", "-") / file

    def env(self) -> gym.Env:
        env_id, settings, _ = TASKS[self.task]
        return make_env(env_id, **settings)

    def model(self, progress: float = 1.0) -> Any:
        """The agent, with weights that lie `progress` of the way from untrained to trained."""
        env_id, settings, teacher = TASKS[self.task]
        torch.manual_seed(0)
        if self.agent == "GRU":
            model = module = Gru(self.env())
            train = partial(model.imitate, self.env(), teacher, self.budget)
        else:
            model = build_model(env_id, settings, agent=f"recurrent-{self.agent.lower()}")
            module = model.policy
            train = partial(model.learn, self.budget or preset_for(env_id).timesteps)
        start = {name: values.clone() for name, values in module.state_dict().items()}
        if not self.path("weights.pt").exists():
            train()
            with atomic_write(self.path("weights.pt")) as file:
                torch.save(module.state_dict(), file)
        end = torch.load(self.path("weights.pt"))
        module.load_state_dict({name: start[name].lerp(end[name], progress) for name in end})
        return model

    def record(self, n_steps: int, seed: int, progress: float = 1.0) -> ag.Trajectories:
        model = self.model(progress)
        return ag.record_trajectories(
            model, self.env(), n_steps, env_state=self.env_state, seed=seed
        )

    def rollouts(
        self, n_steps: int = N_SAMPLES, seed: int = 0, progress: float = 1.0
    ) -> ag.Trajectories:
        path = self.path(f"{self.env_state}-{n_steps}-{seed}-{progress:.2f}.npz")
        if not path.exists():
            self.record(n_steps, seed, progress).save(path)
        return ag.Trajectories.load(path)

    def reference_rollouts(self, progress: float = 1.0) -> ag.Trajectories:
        """Only those of the trained weights are kept, since each takes up to 30 MB."""
        return (self.rollouts if progress == 1 else self.record)(N_REFERENCE, 1_000_000, progress)


NETWORKS = [
    Network("PPO", "demo", "state"),
    Network("DQN", "pattern", "observation", 6_000),
    Network("GRU", "parity", "observation", 500),
    Network("GRU", "CartPole", "observation", 300),
    Network("DQN", "T-maze", "observation", 10_000),
    Network("DQN", "RepeatPrevious", "state", 30_000),
    Network("PPO", "parity", "observation"),
    Network("PPO", "Hopper", "observation", 15_000),
    Network("DQN", "food grid", "state", 15_000),
    Network("GRU", "pattern", "observation", 200, is_held_out=True),
    Network("GRU", "T-maze", "state", 200, is_held_out=True),
    Network("GRU", "RepeatFirst", "observation", 300, is_held_out=True),
    Network("PPO", "T-maze", "state", is_held_out=True),
    Network("PPO", "pattern", "observation", is_held_out=True),
    Network("DQN", "parity", "state", 15_000, is_held_out=True),
    Network("DQN", "CartPole", "state", 20_000, is_held_out=True),
    Network("GRU", "demo", "state", 200, is_held_out=True),
    Network("DQN", "demo", "observation", 6_000, is_held_out=True),
    Network("DQN", "RepeatFirst", "observation", 20_000, is_held_out=True),
]


def main() -> None:
    torch.set_num_threads(1)
    for network in NETWORKS:
        network.rollouts()
        network.reference_rollouts()
        print(network.name, flush=True)


if __name__ == "__main__":
    main()
