"""The repeating-pattern task of Ingel et al. (2022), section 3.2."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np

from autonomy_gym._utils.checks import check_integer, check_probability
from autonomy_gym._utils.types import Array
from autonomy_gym.envs import drawing
from autonomy_gym.envs.model import TabularModel, certain_observations
from autonomy_gym.envs.tabular import TabularEnv

HIDDEN = 0
MATCH_REWARD, MISMATCH_REWARD = 1.0, -0.9
MAX_SYMBOLS, MAX_PATTERN_LENGTH = 1_000, 1_000


class RepeatingPatternEnv(TabularEnv):
    """Play a repeating pattern of symbols, also while it is hidden.

    Actions:
        Action `a` plays the alphabet's symbol number `a + 1`.

    Observations:
        The number of the current symbol, counted from 1, or 0 while the cycle is hidden. The state
        is the phase, plus the pattern's length while it is hidden.

    Rewards:
        +1 for the current symbol and -0.9 for any other. `info["correct"]` says which it was, and
        `info["hidden"]` whether the symbol that the action answered was hidden.

    Start:
        At phase 0. Each cycle, the first included, is hidden with probability `hide_prob`.

    End:
        Truncated after 30 steps; `gym.make(..., max_episode_steps=n)` changes that.

    Args:
        pattern: A sequence of symbols, such as `(2, 1, 1)` or `"abb"`.
        hide_prob: The probability that a cycle is hidden.
        alphabet: The symbols in order, or `n` for 1..n. By default 1..max(pattern), with at least
            two symbols, for positive integers, and otherwise the pattern's own, sorted.
        render_mode: `"ansi"`, `"rgb_array"` or None.

    Raises:
        ValueError: If the pattern is empty or not in the alphabet, either has more than 1,000
            symbols, or `hide_prob` is no probability.

    Example:
        >>> import gymnasium as gym
        >>> import autonomy_gym
        >>> env = gym.make("autonomy_gym/RepeatingPattern-v0", pattern="abb", hide_prob=0)
        >>> [env.reset(seed=0)[0], *(env.step(0)[0] for _ in range(5))]
        [1, 2, 2, 1, 2, 2]
    """

    def __init__(
        self,
        pattern: Iterable[Hashable] = (2, 1, 1),
        hide_prob: float = 0.5,
        alphabet: Iterable[Hashable] | int | None = None,
        render_mode: str | None = None,
    ) -> None:
        self.pattern = tuple(pattern) if isinstance(pattern, Iterable) else ()
        if not self.pattern:
            raise ValueError(
                f"pattern must hold at least one symbol, such as (2, 1, 1), got {pattern!r}."
            )
        check_integer("the length of pattern", len(self.pattern), maximum=MAX_PATTERN_LENGTH)
        self.alphabet = _choose_alphabet(self.pattern, alphabet)
        self.hide_prob = check_probability("hide_prob", hide_prob)
        super().__init__(self._build_model(), render_mode)

    def _build_model(self) -> TabularModel:
        length, n_symbols = len(self.pattern), len(self.alphabet)
        right_action = np.array([self.alphabet.index(symbol) for symbol in self.pattern])
        hidden, phase, action, next_hidden = np.ogrid[:2, :length, :n_symbols, :2]
        cycle_odds = np.array([1 - self.hide_prob, self.hide_prob])
        initial = np.zeros(2 * length)
        initial[[0, length]] = cycle_odds
        shown = np.concatenate([right_action + 1, np.full(length, HIDDEN)])
        return TabularModel.from_outcomes(
            state=phase + length * hidden,
            action=action,
            next_state=(phase + 1) % length + length * next_hidden,
            probability=np.where(phase == length - 1, cycle_odds, next_hidden == hidden),
            reward=np.where(action == right_action[phase], MATCH_REWARD, MISMATCH_REWARD),
            initial=initial,
            observations=certain_observations(shown, n_symbols + 1),
        )

    def get_variables(self) -> dict[str, int]:
        hidden, phase = divmod(self.get_state(), len(self.pattern))
        return {"phase": phase, "hidden": hidden}

    def _describe_step(self, state: int, reward: float, terminated: bool) -> dict[str, Any]:
        return {"correct": reward > 0, "hidden": state >= len(self.pattern)}

    def _draw_text(self, state: int) -> str:
        hidden, phase = divmod(state, len(self.pattern))
        cells = [f"[{s}]" if i == phase else f" {s} " for i, s in enumerate(self.pattern)]
        return "".join(cells) + (" hidden\n" if hidden else " visible\n")

    def _draw_image(self, state: int) -> Array:
        """The pattern, above what the agent is shown of it."""
        hidden, phase = divmod(state, len(self.pattern))
        palette = drawing.SYMBOL_COLORS
        colors = [palette[self.alphabet.index(symbol) % len(palette)] for symbol in self.pattern]
        shown = [drawing.WALL] * len(colors) if hidden else colors
        return drawing.draw_tiles([colors, shown], [(0, phase, drawing.AGENT)])


def _choose_alphabet(pattern: tuple[Any, ...], alphabet: Any) -> tuple[Hashable, ...]:
    if alphabet is None:
        is_numbered = all(isinstance(symbol, Integral) and int(symbol) > 0 for symbol in pattern)
        alphabet = max(2, *pattern) if is_numbered else sorted(set(pattern), key=_natural_order)
    if not isinstance(alphabet, Iterable):
        alphabet = range(1, check_integer("alphabet", alphabet, maximum=MAX_SYMBOLS) + 1)
    symbols = tuple(alphabet)
    check_integer("the size of alphabet", len(symbols), maximum=MAX_SYMBOLS)
    if len(set(symbols)) < len(symbols):
        raise ValueError(f"alphabet must list each symbol once, got {symbols}.")
    if unknown := [symbol for symbol in pattern if symbol not in symbols]:
        raise ValueError(
            f"pattern holds {unknown[0]!r}, which is not in the alphabet {symbols}. "
            "Pass an alphabet that has it."
        )
    return symbols


def _natural_order(symbol: Any) -> tuple[bool, Any]:
    return (False, symbol) if isinstance(symbol, Integral) else (True, str(symbol))
