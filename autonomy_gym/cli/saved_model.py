"""Choosing the task on which a saved model is played, and saying which it is."""

from dataclasses import dataclass, replace
from pathlib import Path

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.vec_env import VecEnv

from autonomy_gym.agents import loading, zoo
from autonomy_gym.agents.task import Task, Wrapper, resolve_wrapper
from autonomy_gym.cli.task_options import TaskOptions
from autonomy_gym.envs.making import full_id
from autonomy_gym.experiments.presets import preset_for
from autonomy_gym.experiments.train_record import TrainRecord


@dataclass(frozen=True)
class SavedModel:
    model: BaseAlgorithm
    env: VecEnv
    record: TrainRecord | None
    note: str
    """Says what is played, and how that differs from training."""


def open_model(path: Path, options: TaskOptions) -> SavedModel:
    wrappers = tuple(Wrapper(resolve_wrapper(name)) for name in options.wrappers)
    model = loading.load_model(path)
    if record := TrainRecord.of_model(path):
        is_same_env = _is_same_env(record.env_id, options.env_id)
        settings = record.located_settings(options.settings if is_same_env else record.files)
        trained: Task | None = Task(record.env_id, settings, normalizes=False)
    else:
        trained = zoo.recorded_task(path)

    task = _starting_point(path, trained, options.env_id)
    task = replace(
        task,
        settings={**task.settings, **options.settings},
        wrappers=wrappers or task.wrappers,
        frame_stack=options.frame_stack or task.frame_stack,
    )
    statistics = options.statistics
    if not (statistics or options.no_statistics or task.normalizes is False):
        statistics = loading.find_statistics(model, path, expected=bool(task.normalizes))
    normalizer = loading.load_statistics(statistics) if statistics else None
    env = task.build(model.observation_space, normalizer)

    scaling = f"normalized by {statistics}" if statistics else "without VecNormalize"
    if statistics and statistics.parent == zoo.run_folder(path) != path.with_suffix(""):
        scaling += ", the run's latest statistics and not this archive's own"
    return SavedModel(model, env, record, f"Playing {task}, {scaling}. {_compared(task, trained)}")


def _is_same_env(recorded: str, given: str | None) -> bool:
    return given is None or len({full_id(i.rpartition(":")[2]) for i in (recorded, given)}) == 1


def _starting_point(path: Path, trained: Task | None, env_id: str | None) -> Task:
    if trained and _is_same_env(trained.env_id, env_id):
        return trained
    if env_id is None:
        raise ValueError(f"{path} has no record of its environment, so pass --env ID.")
    # The arguments belong to the other environment, and the wrappers to the agent.
    return replace(trained, env_id=env_id, settings={}) if trained else Task(env_id)


def _compared(task: Task, trained: Task | None) -> str:
    if trained is None:
        preset = preset_for(task.env_id).env_settings
        hints = (
            f" By default, train used --set {k}={preset[k]}."
            for k in preset
            if k not in task.settings
        )
        return "The model has no record of its task, so check this one." + "".join(hints)
    if str(task) == str(trained):
        return "That is the task of its training."
    return f"That is ANOTHER task than in training, which was {trained}."
