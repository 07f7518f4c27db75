"""What TensorBoard's Text and Images tabs show of an `AutonomyCallback`'s results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from autonomy_gym.analysis.content.summary import content_of
from autonomy_gym.analysis.content.variables import variable_reader
from autonomy_gym.analysis.following import cut_notice
from autonomy_gym.analysis.options import MeasureOptions
from autonomy_gym.callbacks import summaries
from autonomy_gym.callbacks.periodic import Result
from autonomy_gym.information.measures import ATOMS, tag
from autonomy_gym.reporting.answer import answer_from_values, flag_caveats
from autonomy_gym.reporting.atoms_figure import atoms_figure
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.evaluation import Evaluation
from autonomy_gym.rollouts.frozen import FrozenModel
from autonomy_gym.rollouts.replay import affordable, replayable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# In measurements. The atoms cost about one, and the content several.
ATOMS_PERIOD, CONTENT_PERIOD = 5, 20
CONTENT_EPISODES = 30


@dataclass(frozen=True)
class Illustrator:
    """Each method gives one of TensorBoard's records."""

    frozen: FrozenModel
    options: MeasureOptions
    prefix: str

    def answer(self, result: Result) -> Any:
        said = answer_from_values(result.values, flag_caveats(result.measures))
        return summaries.text(
            f"{self.prefix}autonomy/answer",
            [sentence.text for sentence in said.sentences],
            "The measurement in words. ag.explain says more, and gives each sentence's rule.",
        )

    def atoms(self, curve: Mapping[int, Mapping[str, Any]]) -> Any:
        """From the values by timestep, as numbers or as a file holds them."""
        steps = sorted(curve)
        atoms = {name: [float(curve[step][tag(name)]) for step in steps] for name in ATOMS}
        return summaries.picture(
            f"{self.prefix}autonomy/atoms",
            atoms_figure(steps, atoms),
            "The four atoms over training, stacked. Their sum is the total.",
        )

    def content(self) -> Any:
        try:
            figure = self._draw_content()
        except ValueError as error:
            return summaries.text(
                f"{self.prefix}autonomy/content_missing",
                [str(error), "Try ag.memory_content."],
                "Why the Images tab has no picture of the memory's content.",
            )
        return summaries.picture(
            f"{self.prefix}autonomy/content",
            figure,
            "The bits of each variable in the memory at each step, and their effect on later "
            "actions. This is a quick look, which can miss what ag.memory_content finds.",
        )

    def _draw_content(self) -> "Figure":
        """From as many steps as a measurement has, or up to ten times as many for long episodes."""
        if not isinstance(evaluation := self.frozen, Evaluation):
            raise ValueError("The picture needs rollouts, and the callback listens to training.")
        with evaluation.frozen():
            n_steps = self.options.budget.steps(evaluation.envs.time_limit)
            budget = Budget(n_steps, min_episodes=CONTENT_EPISODES, spare_steps=9 * n_steps)
            budget = replace(affordable(budget, evaluation.agent), min_lanes=CONTENT_EPISODES)
            reader = variable_reader(evaluation.batch(), None)
            episodes = evaluation.episodes(budget, replayable(evaluation.agent, reader))
            # What is used only at the end would read as unused.
            if notice := cut_notice(episodes):
                raise ValueError(notice)
            return content_of(evaluation, episodes, reader.name, self.options.blur).plot()
