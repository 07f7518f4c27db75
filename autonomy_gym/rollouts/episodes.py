"""What a rollout keeps of an episode, and how well a set of them went."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

import numpy as np

from autonomy_gym._utils.types import Array


@dataclass(eq=False)
class Episode:
    """An episode of T steps. What the `Recording` did not ask for stays empty."""

    index: int
    """The number of its game. Where losing a life ends an episode, a game has several."""
    length: int = 0
    total_reward: float = 0.0
    earlier_steps: int = 0
    earlier_reward: float = 0.0
    """What its game lasted and earned before it."""
    game_return: float | None = None
    """Set if its game ended with it."""
    starts_by_flag: bool = True
    """Whether the agent was told `episode_start`, and not just handed a random first state."""
    terminated: bool = False
    is_success: bool | None = None
    answers: list[tuple[bool, bool]] = field(default_factory=list)
    """`(correct, hidden)` for each step whose info judges the action."""
    actions: Any = ()
    observations: Any = ()
    """Packed, as the agent read them: those of the first steps, as far as there was room."""
    memories: dict[str, Array] = field(default_factory=dict)
    """T+1 rows each, or T where the memory before the first step is unknown."""
    env_states: list[Any] = field(default_factory=list)
    final_env_state: Any = None
    """The state after the last action, unless a vector environment had already reset."""

    def shows_first_memory(self, key: str) -> bool:
        return len(self.memories[key]) > self.length

    @property
    def is_cut(self) -> bool:
        return not self.terminated and self.game_return is None

    def next_in_game(self) -> "Episode":
        return Episode(
            self.index,
            earlier_steps=self.earlier_steps + self.length,
            earlier_reward=self.earlier_reward + self.total_reward,
        )

    def add_step(self, reward: float, info: dict[str, Any]) -> None:
        self.length += 1
        self.total_reward += reward
        if isinstance(info.get("correct"), bool | np.bool_):
            self.answers.append((bool(info["correct"]), _is_true(info.get("hidden"))))

    def end(self, terminated: bool, info: dict[str, Any], *, is_monitored: bool) -> None:
        """As in `evaluate_policy`, a `Monitor` has the last word on a game's end and return."""
        self.terminated = bool(terminated)
        if is_monitored and "episode" in info:
            self.game_return = float(info["episode"]["r"])
        elif not (is_monitored and terminated):
            self.game_return = self.earlier_reward + self.total_reward
        if info.get("is_success") is not None and np.size(info["is_success"]) == 1:
            self.is_success = bool(info["is_success"])


def _is_true(value: Any) -> bool:
    """Other environments use the same info keys for counts and arrays, which are no verdicts."""
    return value is True or value is np.True_


def first_games(episodes: list[Episode], n_steps: int, min_games: int) -> list[Episode]:
    """Those of the games that begin within `n_steps`, but of at least `min_games`."""
    lengths = np.bincount([e.index for e in episodes], [e.length for e in episodes])
    n_games = max(int(np.cumsum(lengths).searchsorted(n_steps)) + 1, min_games)
    return [episode for episode in episodes if episode.index < n_games]


def returns_by_game(episodes: list[Episode]) -> dict[int, float]:
    """A game that was cut counts with what it had earned."""
    return {
        e.index: e.earlier_reward + e.total_reward if e.game_return is None else e.game_return
        for e in episodes
    }


def performance(episodes: list[Episode]) -> dict[str, float]:
    """`return`, `reward_per_step`, `success` and `hidden_success`, where each is defined.

    Success is the share of steps with `info["correct"]`, or else of episodes that end with
    `info["is_success"]`.
    """
    answers = [answer for episode in episodes for answer in episode.answers]
    verdicts = [episode.is_success for episode in episodes if episode.is_success is not None]
    n_steps = sum(episode.length for episode in episodes)
    samples: dict[str, Any] = {
        "return": [e.game_return for e in episodes if e.game_return is not None],
        "reward_per_step": [sum(episode.total_reward for episode in episodes) / n_steps],
        "success": [correct for correct, _ in answers] or verdicts,
        "hidden_success": [correct for correct, hidden in answers if hidden],
    }
    return {name: fmean(values) for name, values in samples.items() if values}
