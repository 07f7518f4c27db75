"""`ag.estimate` beside SB3's `evaluate_policy`, and on ten times the samples."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from sb3_contrib import RecurrentPPO

import autonomy_gym as ag
from autonomy_gym.analysis.autonomy import record_trajectories
from autonomy_gym.estimation import Estimator, Trajectories
from scripts.benchmarks.bench_measure import evaluation_time
from scripts.benchmarks.harness import Row, best_time, peak_bytes
from scripts.checks import machines

PATTERN = "autonomy_gym/RepeatingPattern-v0"
BASELINE = "evaluate_policy, 20 episodes of 30 steps"

Recording = tuple[object, object]


def untrained(env_id: str, n_units: int) -> RecurrentPPO:
    """An agent whose memory, h and c together, has `n_units` values."""
    sizes = {"lstm_hidden_size": n_units // 2}
    return RecurrentPPO("MlpLstmPolicy", env_id, policy_kwargs=sizes, seed=0, device="cpu")


def lstm(n_episodes: int, env_id: str = PATTERN, n_units: int = 64, **settings: float) -> Recording:
    env = gym.make(env_id, **settings)
    rollouts = record_trajectories(
        untrained(env_id, n_units), env, 30 * n_episodes, deterministic=False
    )
    ends = np.cumsum(rollouts.lengths)[:-1]
    memory = np.split(rollouts.memory, ends + np.arange(1, len(ends) + 1))
    return memory, np.split(rollouts.env_states, ends)


def machine(n_episodes: int, family: str, n_states: int, n_env: int) -> Recording:
    rng = np.random.default_rng(0)
    states, env = machines.random_machine(family, n_states, n_env, rng).run([30] * n_episodes, rng)
    return machines.embed(states, 64, rng), env


def noise(n_episodes: int) -> Recording:
    rng = np.random.default_rng(0)
    return rng.normal(size=(n_episodes, 31, 64)), rng.integers(4, size=(n_episodes, 30))


CASES: dict[str, Callable[[int], Recording]] = {
    "LSTM on the pattern": partial(lstm, hide_prob=0.5),
    "LSTM on the pattern, 512 units": partial(lstm, n_units=512, hide_prob=0.5),
    "LSTM on CartPole": partial(lstm, env_id="CartPole-v1"),
    "12 states, 4 values of E": partial(machine, family="branching", n_states=12, n_env=4),
    "32 states, 8 values of E, dense": partial(machine, family="slipping", n_states=32, n_env=8),
    "smooth function of a continuous E": lambda n: machines.smooth_memory(
        n, 30, 64, np.random.default_rng(0)
    ),
    "pure noise": noise,
}


def job(recording: Recording, **options: object) -> Callable[[], object]:
    """What `ag.estimate` does, without its warning."""
    return lambda: Estimator(**options)(Trajectories.from_episodes(*recording))


def run() -> Iterator[Row]:
    baseline = evaluation_time(untrained(PATTERN, 64), PATTERN, 600)
    for name, record in CASES.items():
        usual, large = job(record(100)), job(record(1000))
        seconds, n_bytes = best_time(usual, repeats=3), peak_bytes(usual)
        yield Row(f"{name}, 3,000 samples", seconds, BASELINE, baseline, n_bytes)
        more_seconds, more_bytes = best_time(large, repeats=1, warm_up=False), peak_bytes(large)
        note = f"{more_seconds / seconds:.1f}× the time, {more_bytes / n_bytes:.1f}× the memory"
        yield Row(f"{name}, 30,000 samples", more_seconds, peak_bytes=more_bytes, note=note)

    recording = lstm(20, n_units=32, hide_prob=0.5)
    for intervals in (False, True):
        bins = job(recording, discretizer=ag.Bins(), intervals=intervals)
        case = f"Bins, 600 samples of 32 units, {'with' if intervals else 'no'} intervals"
        yield Row(case, best_time(bins, repeats=50), BASELINE, baseline, peak_bytes(bins))
