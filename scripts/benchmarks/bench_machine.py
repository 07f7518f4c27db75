"""`extract_machine` beside `evaluate_policy`, and its merging beside AALpy's RPNI."""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import gymnasium as gym
import numpy as np
from aalpy import run_RPNI
from popgym.envs.repeat_previous import RepeatPreviousEasy
from stable_baselines3.common.evaluation import evaluate_policy

import autonomy_gym as ag
from autonomy_gym.agents import RecurrentDQN
from autonomy_gym.analysis.machine.extraction import DEFAULT_STEPS
from autonomy_gym.analysis.machine.learning import learn
from autonomy_gym.analysis.machine.sampling import Sample
from autonomy_gym.analysis.machine.table import Traces
from autonomy_gym.experiments.presets import build_model, preset_for
from autonomy_gym.rollouts.budget import Budget
from autonomy_gym.rollouts.evaluation import Evaluation
from scripts.benchmarks.harness import Row, best_time, peak_bytes

TASKS = ("RepeatingPattern-v0", "Parity-v0", "TMaze-v0")
once = partial(best_time, repeats=1, warm_up=False)


def solved_agents() -> Iterator[tuple[str, object, gym.Env]]:
    for task in TASKS:
        model = build_model(task).learn(preset_for(task).timesteps)
        yield task, model, gym.make(f"autonomy_gym/{task}")
    model = RecurrentDQN("MlpLstmPolicy", RepeatPreviousEasy(), gamma=0.5, seed=0)
    yield "RepeatPreviousEasy", model.learn(40_000), RepeatPreviousEasy()


def traces_of(model, env, n_episodes: int) -> Traces:
    evaluation = Evaluation(model, env)
    with evaluation, evaluation.frozen():
        # A fifth of those played are held out.
        return Sample.play(evaluation, Budget(n_episodes=n_episodes * 5 // 4)).traces


def merging(name: str, traces: Traces) -> Row:
    """RPNI is handed each distinct prefix once, and making those is not timed."""
    cuts = np.flatnonzero(traces.starts)[1:]
    episodes = zip(np.split(traces.inputs, cuts), np.split(traces.actions, cuts), strict=True)
    prefixes = {
        tuple(inputs[: step + 1].tolist()): int(action)
        for inputs, actions in episodes
        for step, action in enumerate(actions)
    }
    found = []

    def rpni() -> None:
        found.append(run_RPNI(list(prefixes.items()), "mealy", print_info=False))

    theirs = best_time(rpni)
    ours = best_time(lambda: learn(traces, 200))
    note = f"{learn(traces, 200).smallest.n_states} states, and RPNI {found[0].size}"
    return Row(f"merging, {name}, {len(cuts) + 1} episodes", ours, "RPNI", theirs, note=note)


def whole_call(name: str, model, env) -> Row:
    machine = ag.extract_machine(model, env)
    length = evaluate_policy(model, env, 1, return_episode_rewards=True, warn=False)[1][0]
    theirs = once(lambda: evaluate_policy(model, env, DEFAULT_STEPS // length, warn=False))
    ours = once(lambda: ag.extract_machine(model, env))
    return Row(f"extract_machine, {name}", ours, "evaluate_policy", theirs, note=str(machine))


def growth(name: str, model, env) -> Iterator[Row]:
    for n_episodes in (500, 5_000):
        job = partial(ag.extract_machine, model, env, n_episodes=n_episodes)
        seconds = best_time(job, repeats=2, warm_up=False)
        yield Row(f"{name}, {n_episodes:,} episodes", seconds, peak_bytes=peak_bytes(job))


def run() -> Iterator[Row]:
    ratios = []
    for name, model, env in solved_agents():
        yield whole_call(name, model, env)
        if name in TASKS:
            yield (row := merging(name, traces_of(model, env, 300)))
            ratios.append(row.baseline_seconds / row.seconds)
        else:
            # RPNI has not finished this after 45 seconds.
            job = partial(learn, traces_of(model, env, 1_000), 200)
            note = f"{job().smallest.n_states} states"
            yield Row(f"merging, {name}, 1,000 episodes", best_time(job), note=note)
        if name in ("Parity-v0", "RepeatPreviousEasy"):
            yield from growth(name, model, env)
    yield Row(
        "merging, the three small tasks", note=f"geometric mean {geometric_mean(ratios):.1f}×"
    )
    yield whole_call(
        "a controller on Parity-v0", ag.exact.parity(), gym.make("autonomy_gym/Parity-v0")
    )
