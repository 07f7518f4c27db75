"""`compare` with its defaults beside SB3's plain evaluation, and its tests and figure alone."""

import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from sb3_contrib import RecurrentPPO

import autonomy_gym as ag
from autonomy_gym.analysis.compare.significance import corrected_p_values
from scripts.benchmarks.bench_measure import PATTERN, evaluation_time
from scripts.benchmarks.harness import Row, best_time


def lstm(units: int, seed: int) -> RecurrentPPO:
    options = {"lstm_hidden_size": units}
    return RecurrentPPO("MlpLstmPolicy", PATTERN, policy_kwargs=options, seed=seed)


def run() -> Iterator[Row]:
    warnings.simplefilter("ignore")
    groups = {units: [lstm(units, seed) for seed in range(5)] for units in (32, 256)}
    job = partial(ag.compare, groups, PATTERN)
    comparison = job()
    playing = sum(5 * evaluation_time(agents[0], PATTERN, 3_000) for agents in groups.values())
    seconds = best_time(job, repeats=1, warm_up=False)
    yield Row("5 LSTMs of 32 units, 5 of 256", seconds, "`evaluate_policy`, 30,000 steps", playing)
    yield Row("its table and words", best_time(lambda: str(replace(comparison, _tests={}))))
    yield Row("its figure", best_time(lambda: comparison.plot().savefig(io.BytesIO()), repeats=1))

    rng = np.random.default_rng(0)
    for n_groups, n_seeds in ((5, 5), (2, 100), (20, 10)):
        test = partial(corrected_p_values, list(rng.normal(size=(n_groups, n_seeds, 14))))
        seconds = best_time(test, repeats=1, warm_up=False)
        yield Row(f"the tests of {n_groups} groups of {n_seeds} seeds", seconds)
