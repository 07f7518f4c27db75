"""Try `memory_content` on agents with known faults.

python -m scripts.checks.content [COUNT] [SEED]
"""

import sys
from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces

import autonomy_gym as ag

VERDICTS = ("never stored", "lost", "unused", "used")


class Corridor(gym.Env[Any, Any]):
    """A cue at step `shown_at`, to be named at the last step. A `bystander` is never shown."""

    def __init__(self, n_cues: int, length: int, shown_at: int, spread: int) -> None:
        self.n_cues, self.length, self.shown_at, self.spread = n_cues, length, shown_at, spread
        # The cue plus 1 or else 0, a distraction, and whether this is the last step.
        self.observation_space = spaces.MultiDiscrete([n_cues + 1, 3, 2])
        self.action_space = spaces.Discrete(n_cues)

    def get_state(self) -> dict[str, Any]:
        return {"cue": self.cue, "bystander": self.bystander, "level": self.level}

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.cue, self.bystander = self.np_random.integers([self.n_cues, 3]).tolist()
        self.age, self.last = 0, self.length + self.np_random.integers(self.spread + 1)
        self.level = self.np_random.normal()
        return self._show(), {}

    def step(self, action: Any) -> Any:
        self.age += 1
        has_ended = self.age > self.last
        return self._show(), float(has_ended and action == self.cue), has_ended, False, {}

    def _show(self) -> Any:
        cue = (self.cue + 1) * (self.age == self.shown_at)
        return np.array([cue, int(3 * self.np_random.random()), self.age == self.last])


@dataclass
class Faulty:
    """Holds the cue, the latest distraction and the step, in noisy random directions."""

    verdict: str
    lost_at: int | None
    embedding: Any
    noise: float
    n_cues: int
    guesses_early: bool
    """Whether it names its cue at every step, although only the last counts."""

    @classmethod
    def at_random(cls, verdict: str, env: Corridor, rng: np.random.Generator) -> Self:
        lost_at = int(rng.integers(env.shown_at + 3, env.length)) if verdict == "lost" else None
        n_units = int(rng.choice([24, 64, 256]))
        embedding = rng.normal(size=(env.n_cues + 4, n_units)) * rng.lognormal(0, 1, n_units)
        return cls(verdict, lost_at, embedding, rng.uniform(0, 0.1), env.n_cues, rng.random() < 0.5)

    def initial_state(self, n: int) -> Any:
        return np.zeros((n, self.embedding.shape[1])), np.zeros(n)

    def predict(self, observation: Any, *, state: Any, episode_start: Any, **_: Any) -> Any:
        vector, step = state
        shown, distraction, is_last = observation.T
        held = (vector @ np.linalg.pinv(self.embedding))[:, : self.n_cues + 1].argmax(axis=1)
        held = np.where(shown > 0, shown, held) * (self.verdict != "never stored")
        actions = (
            (held - 1).clip(min=0) * (is_last | self.guesses_early) * (self.verdict != "unused")
        )
        held = held * (step + 1 < (self.lost_at or np.inf))
        vector = self.embedding[held] + self.embedding[self.n_cues + 1 + distraction]
        noise = np.random.normal(0, self.noise, vector.shape)  # noqa: NPY002
        return actions, (vector + noise * np.abs(self.embedding).mean(axis=0), step + 1)


def trial(seed: int, **options: Any) -> tuple[Faulty, Any]:
    rng = np.random.default_rng(seed)
    settings = rng.integers([2, 10, 0, 0], [6, 40, 4, 2]) * [1, 1, 1, 8]
    env = Corridor(*settings.tolist())
    agent = Faulty.at_random(VERDICTS[seed % len(VERDICTS)], env, rng)
    return agent, ag.memory_content(agent, env, seed=seed, **options)


def main(n_agents: int = 100, first_seed: int = 5000) -> None:
    tally, bits = Counter[str](), []
    for seed in range(first_seed, first_seed + n_agents):
        agent, content = trial(seed)
        tally["right verdict"] += content.verdict["cue"] == agent.verdict
        tally["lost"] += agent.lost_at is not None
        if agent.lost_at and content.lost_at["cue"]:
            tally["step within 1"] += abs(content.lost_at["cue"] - agent.lost_at) <= 1
        for name in ("bystander", "level"):
            tally["independent and never stored"] += content.verdict[name] == "never stored"
            bits.append(content.stored[name].mean())
    print(f"{n_agents} agents, {len(bits)} independent variables: {dict(tally)}")
    print(f"An independent variable's mean bits: {np.mean(bits):.4f}, at worst {max(bits):.4f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
