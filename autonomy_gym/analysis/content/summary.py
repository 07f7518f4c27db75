"""`memory_content` and its result."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from autonomy_gym._utils.checks import check_choice
from autonomy_gym._utils.threads import one_thread
from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.analysis.content.findings import MIN_EPISODES, Finding, Inquiry, Memories
from autonomy_gym.analysis.content.variables import Variables, split_variables, variable_reader
from autonomy_gym.analysis.following import warn_if_cut
from autonomy_gym.estimation import Clusters, Trajectories
from autonomy_gym.estimation.samples import Samples
from autonomy_gym.estimation.units import as_points, exact_states
from autonomy_gym.reporting.answer import Held
from autonomy_gym.rollouts.adapters import Agent
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.environments.layers import EnvLike
from autonomy_gym.rollouts.episodes import Episode
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import WHOLE_STATE, affordable, memories_before, replayable

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

DEFAULT_BUDGET = Budget(100_000, 1_000, min_lanes=50, min_episodes=50, spare_steps=160_000)
QUANTITIES = ("stored", "strength", "used")


@dataclass(frozen=True, eq=False)
class MemoryContent:
    """What the memory holds of each variable. Every mapping is by name, every array by time step.

    Attributes:
        stored: The bits of the variable in the memory that the agent brings to the step.
        strength: How far apart the variable's values put that memory, as a share of its spread.
        used: How much more a later action changes, from 0 to 1, when that memory is taken from an
            episode with another value than from one with the same.
        entropy: The bits that there are to store. Infinite for a continuous variable.
        verdict: "never stored", "lost", "unused" or "used".
        lost_at: The first step from which the memory is without the variable, or None.
        bits_across_steps: For a variable that the time step alone decides, so that episodes never
            differ in it: the bits that the memory holds of it over all steps.
        n_episodes: How many episodes reached each step.
        blur: The noise through which the memory was read.
        intervals: The low and the high ends of the 95% intervals, by quantity and variable.
    """

    stored: Mapping[str, Floats] = field(repr=False)
    strength: Mapping[str, Floats] = field(repr=False)
    used: Mapping[str, Floats] = field(repr=False)
    entropy: Mapping[str, Floats] = field(repr=False)
    verdict: Mapping[str, str]
    lost_at: Mapping[str, int | None]
    bits_across_steps: Mapping[str, float]
    n_episodes: Ints = field(repr=False)
    blur: float
    intervals: Mapping[str, Mapping[str, tuple[Floats, Floats]]] = field(repr=False)

    def interval(self, quantity: str, variable: str) -> tuple[Floats, Floats]:
        """The ends of the 95% intervals of "stored", "strength" or "used", by step."""
        by_name = self.intervals[check_choice("quantity", quantity, QUANTITIES)]
        return by_name[check_choice("variable", variable, by_name)]

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each variable and step."""
        import pandas as pd

        tables = []
        for name, verdict in self.verdict.items():
            table = {"variable": name, "step": range(len(self.n_episodes)), "verdict": verdict}
            table |= {"n_episodes": self.n_episodes, "entropy": self.entropy[name]}  # type: ignore[dict-item]
            for quantity in QUANTITIES:
                low, high = self.interval(quantity, name)
                table |= {quantity: getattr(self, quantity)[name]}
                table |= {f"{quantity}_low": low, f"{quantity}_high": high}  # type: ignore[dict-item]
            tables.append(pd.DataFrame(table))
        return pd.concat(tables, ignore_index=True)

    def plot(self, path: str | Path | None = None) -> "Figure":
        """Draw what is stored and used of each variable at each step, and save it if asked."""
        from autonomy_gym.reporting.content_figure import Row, draw_content
        from autonomy_gym.reporting.plotting import save_figure

        rows = []
        for name, stored in self.stored.items():
            bits = stored + self.bits_across_steps.get(name, 0)
            rows.append(Row(name, self._in_words(name), bits, self.used[name], self.lost_at[name]))
        figure = draw_content(rows)
        if path is not None:
            save_figure(figure, Path(path))
        return figure

    def held(self) -> list[Held]:
        """A summary of each variable that ever differs between steps or episodes."""
        return [
            Held(name, verdict, self._most_bits(name), self.used[name].max(), self.lost_at[name])
            for name, verdict in self.verdict.items()
            if name in self.bits_across_steps or self.entropy[name].any()
        ]

    def __str__(self) -> str:
        width = max(map(len, ["variable", *self.verdict]))
        lines = [f"{'variable':<{width}}  {'bits':>5}  {'used':>5}  verdict"]
        for name in self.verdict:
            values = f"{self._most_bits(name):5.2f}  {self.used[name].max():5.2f}"
            lines.append(f"{name:<{width}}  {values}  {self._in_words(name)}")
        scope = f"{len(self.n_episodes):,} steps, in {self.n_episodes[0]:,} episodes"
        return "\n".join([*lines, f"The largest values over {scope}. Blur: {self.blur:g}."])

    def _most_bits(self, name: str) -> float:
        return float(self.bits_across_steps.get(name, self.stored[name].max()))

    def _in_words(self, name: str) -> str:
        verdict, step = self.verdict[name], self.lost_at[name]
        if step is not None:
            return f"lost at step {step}" if verdict == "lost" else f"used, gone at step {step}"
        if name in self.bits_across_steps:
            return f"{verdict} (a clock)"
        return verdict if self.entropy[name].any() else f"{verdict} (a constant)"

    @classmethod
    def _of(cls, findings: dict[str, Finding], n_episodes: Ints, blur: float) -> Self:
        curves = {
            quantity: {
                name: np.array([(b.value, b.low, b.high) for b in getattr(finding, quantity)]).T
                for name, finding in findings.items()
            }
            for quantity in QUANTITIES
        }
        clocks = {name: finding.bits_across_steps for name, finding in findings.items()}
        return cls(
            **{q: {name: rows[0] for name, rows in curves[q].items()} for q in QUANTITIES},
            entropy={name: np.array(finding.entropy) for name, finding in findings.items()},
            verdict={name: finding.verdict for name, finding in findings.items()},
            lost_at={name: finding.lost_at for name, finding in findings.items()},
            bits_across_steps={name: bits for name, bits in clocks.items() if bits is not None},
            n_episodes=n_episodes,
            blur=blur,
            intervals={q: {n: (rows[1], rows[2]) for n, rows in curves[q].items()} for q in curves},
        )


def memory_content(
    model: Agent,
    env: EnvLike | None,
    variables: Variables | None = None,
    *,
    n_steps: int | None = None,
    n_episodes: int | None = None,
    deterministic: bool = True,
    blur: float = Clusters.blur,
    seed: int = 0,
) -> MemoryContent:
    """Find what a frozen agent's memory holds of each variable, until when, and whether it is used.

    Args:
        model: As for `measure`. Its memory is the state that `predict` returns, and a frame stack.
        env: As for `measure`.
        variables: Functions of the environment, by name. By default those of the environment's
            `get_variables()`, or else the keys or parts of its state or its observation.
        n_steps: The most steps to play. By default play ends at 1,000 episodes or 100,000 steps,
            or up to 260,000 where fifty episodes need more, and sooner if they would fill 500 MB.
        n_episodes: The most episodes to play.
        deterministic: Passed to `predict`.
        blur: The noise through which the memory is read, as for `Clusters`.
        seed: Decides the episodes and the estimates.

    Returns:
        The bits, the strength and the use of each variable at each step, and its verdict.

    Raises:
        ValueError: As `measure` does, and if fewer than 20 episodes are played.

    Example:
        >>> import autonomy_gym as ag
        >>> content = ag.memory_content(ag.exact.cue_keeper(), "TMaze-v0")
        >>> content.verdict["cue"], content.stored["cue"][:3].round(1).tolist()
        ('used', [0.0, 1.0, 1.0])
    """
    blur = Clusters(blur=blur).blur
    evaluation = Evaluation(model, env, seed=seed, deterministic=deterministic)
    with evaluation, evaluation.frozen():
        evaluation.check_memory_is_whole("memory_content")
        budget = Budget.checked(n_steps, n_episodes, affordable(DEFAULT_BUDGET, evaluation.agent))
        reader = variable_reader(evaluation.batch(), variables)
        episodes = evaluation.episodes(comparable(budget), replayable(evaluation.agent, reader))
        content = content_of(evaluation, episodes, reader.name, blur)
    warn_if_cut(episodes)
    return content


def comparable(budget: Budget) -> Budget:
    """With enough episodes to compare, even if they must be cut."""
    return replace(budget, min_lanes=max(budget.min_lanes, MIN_EPISODES))


def content_of(
    frozen: FrozenModel, episodes: list[Episode], state_name: str, blur: float
) -> MemoryContent:
    """Of `replayable` episodes, whose `env_states` hold the variables."""
    with one_thread():
        inquiry = Inquiry(frozen, episodes, _memories(episodes, blur))
        findings = inquiry.findings(split_variables(episodes, state_name))
    return MemoryContent._of(findings, np.array([*map(len, inquiry.by_step)]), blur)


def _memories(episodes: list[Episode], blur: float) -> Memories:
    brought = [memories_before(episode) for episode in episodes]
    rows = np.concatenate(
        [rows[: episode.length] for rows, episode in zip(brought, episodes, strict=True)]
    )
    is_known = np.ones(len(rows), dtype=bool)
    if not rows.size:
        return Memories(rows.astype(np.float32), None, is_known, blur)
    if not episodes[0].shows_first_memory(WHOLE_STATE):
        is_known[np.cumsum([0, *(episode.length for episode in episodes[:-1])])] = False
    nothing = [np.zeros((len(rows) - 1, 0)) for rows in brought]
    samples = Samples.of(
        Trajectories.from_episodes([rows[..., None] for rows in brought], nothing), 0, 0, False
    )
    labels = exact_states(samples)
    points = as_points(rows if rows.dtype.kind == "f" else rows.astype(np.float32))
    return Memories(points, None if labels is None else labels[samples.before], is_known, blur)
