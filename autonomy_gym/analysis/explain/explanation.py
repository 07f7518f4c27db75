"""The result of `explain`, as text and as a page."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from autonomy_gym.analysis.content.summary import MemoryContent
from autonomy_gym.analysis.machine.machine import Machine
from autonomy_gym.analysis.reliance.summary import Reliance
from autonomy_gym.information.measures import Measures, label
from autonomy_gym.reporting.answer import Answer, Estimate, Sentence

if TYPE_CHECKING:
    import pandas as pd

    from autonomy_gym.reporting.page import Page

TITLE = "How the agent uses its memory"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """Whether and how an agent uses its memory. A part that was not measured is None.

    Attributes:
        uses_memory: Whether its actions depend on its memory. None if that cannot be swapped.
        sentences: The answer. Each has its `text`, and the `rule` from which it follows.
        measures: As from `measure`.
        reliance: As from `memory_reliance`.
        content: As from `memory_content`, for an agent that has a memory.
        machine: As from `extract_machine`, for an agent that uses its memory.
        performance: The mean `return`, `success` and so on, where the environment gives them.
        not_measured: For each part that could not be measured, the reason and the remedy.
        title: Names the agent and the environment.
        method: Says how many episodes were played, and how.

    Example:
        >>> import autonomy_gym as ag
        >>> explanation = ag.explain(ag.exact.parity(), "Parity-v0", n_episodes=100)
        >>> explanation.uses_memory, explanation.machine.n_states
        (True, 2)
    """

    uses_memory: bool | None
    sentences: tuple[Sentence, ...]
    measures: Measures | None
    reliance: Reliance | None
    content: MemoryContent | None
    machine: Machine | None
    performance: Mapping[str, float]
    not_measured: Mapping[str, str]
    title: str
    method: str

    def to_html(self, path: str | Path | None = None) -> str:
        """One page with the sentences, their rules, the figures and the tables.

        Args:
            path: Where to save it, if anywhere. The file needs no other, and no network.

        Returns:
            The page's text.
        """
        page = self._page()
        if path is not None:
            page.save(path)
        return page.html()

    def __repr__(self) -> str:
        return f"{self.title}\n{Answer(self.uses_memory, self.sentences)}"

    def _repr_html_(self) -> str:
        return self._page().fragment()

    def _page(self) -> "Page":
        from autonomy_gym.reporting.page import Page
        from autonomy_gym.reporting.reliance_figure import reliance_figures

        page = Page(TITLE)
        page.paragraph(self.title)
        first, *others = self.sentences
        page.verdict(first.text)
        page.sentences((sentence.text, "") for sentence in others)
        if self.content:
            page.figures({"What the memory holds, and what the agent acts on": self.content.plot()})
        if self.reliance and self.uses_memory:
            curve = self.reliance.lag_curve
            page.figures(reliance_figures(self.reliance.shift_by_step, curve.effects))
        if self.machine:
            page.figures({"A machine that acts like the agent": self.machine.plot()})
        with page.folded("The numbers"):
            page.table(self._numbers())
            if measures := self.measures:
                page.note(
                    f"S: {measures.agent_state}. E: {measures.env_state}. PID: {measures.pid}. "
                    f"Read with blur {measures.blur:g} as {measures.read_as}."
                )
            page.note(self.method)
        with page.folded("The rules behind the sentences"):
            page.sentences((sentence.text, sentence.rule) for sentence in self.sentences)
        return page

    def _numbers(self) -> "pd.DataFrame":
        import pandas as pd

        rows = {name: f"{value:z.2f}" for name, value in self.performance.items()}
        if reliance := self.reliance:
            for name, interval in reliance.intervals.items():
                rows[name] = str(Estimate(getattr(reliance, name), *interval))
            rows["horizon"] = str(reliance.horizon)
        if measures := self.measures:
            for name, value in measures.values().items():
                bits = Estimate(value, *measures.interval(name))
                rows[f"{label(name, measures.history)}, in bits"] = str(bits)
        return pd.DataFrame(rows.items(), columns=["Quantity", "Value (95% interval)"])
