"""Long-run distributions against QuantEcon, the grid study, and the measures of controllers."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from quantecon import MarkovChain
from scipy import sparse

from autonomy_gym import exact
from autonomy_gym._utils.types import Floats
from scripts.benchmarks.harness import Row, best_time, peak_bytes

once = partial(best_time, repeats=1, warm_up=False)


def run() -> Iterator[Row]:
    yield from _grid_studies()
    yield from _controllers()
    yield from _against_quantecon()
    yield from _large_chains()


def _grid_studies() -> Iterator[Row]:
    seconds = best_time(lambda: [exact.grid_study(p, greedy="neighbor_value") for p in (0.04, 0.1)])
    yield Row("grid_study, both of the paper's", seconds)
    for greedy in ("action_value", "neighbor_value"):
        study = partial(exact.grid_study, 0.01, "uniform", greedy, size=50)
        yield Row(f"grid_study, 50×50, {greedy}", best_time(study, repeats=1))
    with tempfile.TemporaryDirectory() as folder:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [sys.executable, "-m", "autonomy_gym", "grid", "--out", folder]
        subprocess.run(command, check=True, capture_output=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    yield Row("`autonomy-gym grid`: 16 studies, 4 figures", seconds, note="in a new process")


def _controllers() -> Iterator[Row]:
    follow = partial(exact.measures, "RepeatingPattern-v0", exact.pattern_follower())
    yield Row("measures, pattern follower", best_time(follow))
    rng = np.random.default_rng(0)
    for size, history in ((5, 0), (5, 1), (16, 0)):
        env = gym.make("autonomy_gym/FoodGrid-v0", size=size)
        update = rng.dirichlet(np.ones(4), (4, env.observation_space.n))
        controller = exact.Controller(np.eye(4)[0], update, rng.dirichlet(np.ones(5), 4))
        job = partial(exact.measures, env, controller, history=history)
        case = f"measures, 4 memory states, {size}×{size} FoodGrid, history {history}"
        yield Row(case, best_time(job, repeats=2, warm_up=False), peak_bytes=peak_bytes(job))


def _against_quantecon() -> Iterator[Row]:
    _quantecon(_random_chain(10))
    chains = {
        "random, 300 states": _random_chain(300),
        "random, 3,000 states": _random_chain(3_000),
        "lattice, 3,025 states": _lattice(55, 0.5),
        "birth-death, 3,000 states": _walk(3_000, 0.49),
    }
    for name, chain in chains.items():
        theirs = []
        baseline = once(lambda: theirs.append(_quantecon(chain)))  # noqa: B023
        error = np.abs(_ours(chain) / theirs[0] - 1).max()
        seconds = best_time(partial(_ours, chain))
        note = f"largest relative difference {error:.0e}"
        yield Row(f"long run, {name}", seconds, "QuantEcon", baseline, note=note)


def _large_chains() -> Iterator[Row]:
    builders = {
        "random, 100,000 states": partial(_random_chain, 100_000),
        "birth-death, 1,000,000 states": partial(_walk, 10**6, 0.3),
        "lattice, 1,000,000 states": partial(_lattice, 1_000, 0.5),
        "lattice with drift, 1,000,000 states": partial(_lattice, 1_000, 0.3),
    }
    for name, build in builders.items():
        chain, found = build(), []
        seconds = once(lambda: found.append(_ours(chain)))  # noqa: B023
        # The whole process so far, since SuperLU's memory is hidden from tracemalloc.
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        normal = found[0] > 1e-290
        error = np.abs((found[0] @ chain)[normal] / found[0][normal] - 1).max()
        note = f"largest relative imbalance {error:.0e}"
        yield Row(f"long run, {name}", seconds, peak_bytes=peak, note=note)


def _ours(chain: sparse.csr_array) -> Floats:
    return exact.long_run_distribution(chain, np.eye(1, chain.shape[0])[0])


def _quantecon(chain: sparse.csr_array) -> Floats:
    return MarkovChain(sparse.csr_matrix(chain)).stationary_distributions[0]


def _random_chain(n_states: int) -> sparse.csr_array:
    """Five steps out of each state, one of them along a ring."""
    rng, states = np.random.default_rng(0), np.arange(n_states)
    targets = np.column_stack([np.roll(states, 1), rng.integers(n_states, size=(n_states, 4))])
    odds = rng.dirichlet(np.ones(5), n_states)
    return sparse.csr_array((odds.ravel(), (states.repeat(5), targets.ravel())))


def _walk(n_states: int, up: float) -> sparse.csr_array:
    states = np.arange(n_states)
    targets = np.clip([states + 1, states - 1], 0, n_states - 1).ravel()
    return sparse.csr_array((np.repeat([up, 1 - up], n_states), (np.tile(states, 2), targets)))


def _lattice(side: int, up: float) -> sparse.csr_array:
    line = _walk(side, up) / 2
    return sparse.csr_array(sparse.kronsum(line, line))
