"""One training run in a folder of its own: logs, the model and a figure."""

import io
from collections.abc import Callable
from pathlib import Path

import pandas as pd
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger, TensorBoardOutputFormat

from autonomy_gym._utils.files import atomic_write
from autonomy_gym._utils.progress import progress_bar
from autonomy_gym.callbacks import AutonomyCallback
from autonomy_gym.callbacks.periodic import Result
from autonomy_gym.estimation import Clusters
from autonomy_gym.experiments.train_record import TrainRecord
from autonomy_gym.reporting.plotting import save_figure
from autonomy_gym.reporting.training_figure import training_figure

MODEL_FILE, FIGURE_FILE = "model.zip", "measures.png"


class _Progress(BaseCallback):
    def __init__(self, advance: Callable[[float], None], total: int) -> None:
        super().__init__()
        self._advance, self._remaining = advance, total

    def _on_step(self) -> bool:
        # The last rollout may run past the total.
        done = min(self.training_env.num_envs, self._remaining)
        self._remaining -= done
        self._advance(done)
        return True


def clusters_with(blur: float | None) -> Clusters:
    return Clusters() if blur is None else Clusters(blur=blur)


def run_training(
    model: BaseAlgorithm, callback: AutonomyCallback, record: TrainRecord, folder: Path, title: str
) -> None:
    """Train and save. Ctrl-C saves what there is, and is then raised again."""
    model.set_logger(Logger(str(folder), [TensorBoardOutputFormat(str(folder))]))
    try:
        with progress_bar("Training", record.timesteps) as advance:
            model.learn(record.timesteps, [callback, _Progress(advance, record.timesteps)])
    finally:
        if callback.results:
            model.save(archive := io.BytesIO())
            record.add_to(archive)
            with atomic_write(folder / MODEL_FILE) as file:
                file.write(archive.getvalue())
            history = callback.options.history
            figure = training_figure(curve_of(callback.results), title=title, history=history)
            save_figure(figure, folder / FIGURE_FILE)
        model.logger.close()


def curve_of(results: list[Result]) -> pd.DataFrame:
    """A callback's results in the form that `training_figure` draws."""
    rows = []
    for result in results:
        assert result.measures is not None
        row = {"timesteps": result.timesteps, **result.measures.values(), **scores_of(result)}
        for field, (low, high) in result.measures.intervals.items():
            row |= {f"{field}_low": low, f"{field}_high": high}
        rows.append(row)
    return pd.DataFrame(rows)


def scores_of(result: Result) -> dict[str, float]:
    group = "performance/"
    return {t.removeprefix(group): v for t, v in result.values.items() if t.startswith(group)}
