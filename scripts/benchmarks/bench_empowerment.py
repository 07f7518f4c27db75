"""Empowerment beside textbook Blahut-Arimoto, and through the wrapper, callback and command."""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import gymnasium as gym
import numpy as np
from scipy.special import entr

from autonomy_gym import exact
from autonomy_gym.envs.maze import MazeEnv
from autonomy_gym.wrappers import IntrinsicReward
from scripts.benchmarks.harness import Row, best_time, peak_bytes

BASELINE_GAP_BITS, BASELINE_STATES = 1e-4, 6
CENTER = 44
once = partial(best_time, repeats=1, warm_up=False)
empowerment = partial(exact.empowerment, progress=False)
causal_path_entropy = partial(exact.causal_path_entropy, progress=False)


def blahut_arimoto(maze: MazeEnv, state: int, horizon: int) -> float:
    """On the full channel, with the rows' entropies computed only once."""
    n_states = maze.model.n_states
    steps = maze.model.transitions().toarray().reshape(n_states, -1)
    rows = np.eye(n_states)[[state]]
    for _ in range(horizon):
        rows = (rows @ steps).reshape(-1, n_states)
    entropies, weights = entr(rows).sum(axis=1), np.full(len(rows), 1 / len(rows))
    while True:
        divergences = -rows @ np.log(np.maximum(weights @ rows, 1e-300)) - entropies
        value = weights @ divergences
        if divergences.max() - value <= BASELINE_GAP_BITS * np.log(2):
            return float(value / np.log(2))
        # The floor keeps out subnormal numbers, which would slow the baseline down.
        weights = np.maximum(weights * np.exp(divergences - value), 1e-200)
        weights /= weights.sum()


def random_maze(side: int, wall_share: float, **settings: float) -> MazeEnv:
    cells = np.random.default_rng(0).choice(
        ["#", "."], (side, side), p=[wall_share, 1 - wall_share]
    )
    return MazeEnv("\n".join(map("".join, cells)), **settings)


def against_baseline(name: str, maze: MazeEnv) -> Row:
    found, n_states = empowerment(maze, 5), maze.model.n_states
    sample = np.random.default_rng(0).choice(n_states, BASELINE_STATES, replace=False)
    values: list[float] = []
    seconds = once(lambda: values.extend(blahut_arimoto(maze, state, 5) for state in sample))
    assert np.allclose(values, found.bits[sample], rtol=0, atol=BASELINE_GAP_BITS)
    return Row(
        f"{name}, slip 0.2, all {n_states} states, horizon 5",
        best_time(lambda: empowerment(maze, 5), repeats=3),
        f"NumPy Blahut–Arimoto to 1e-4, scaled from {BASELINE_STATES} states",
        seconds * n_states / BASELINE_STATES,
        note=f"gap ≤ {found.gap.max():.0e}",
    )


def alone(case: str, job: partial) -> Row:
    return Row(case, once(job), peak_bytes=peak_bytes(job))


def wrapper_step() -> Row:
    def walk(env: gym.Env) -> None:
        env.reset(seed=0)
        for step in range(10_000):
            env.step(step % 5)

    maze = gym.make("autonomy_gym/Maze-v0", slip_prob=0.2)
    paid, bare = (best_time(partial(walk, env)) / 10_000 for env in (IntrinsicReward(maze), maze))
    return Row("A step through IntrinsicReward", paid, "the bare maze", bare)


def callback_costs() -> Iterator[Row]:
    from stable_baselines3 import PPO

    from autonomy_gym.callbacks import EmpowermentCallback

    model = PPO("MlpPolicy", gym.make("autonomy_gym/Maze-v0", slip_prob=0.2), seed=0, device="cpu")
    training = once(lambda: model.learn(2048))
    for name, env_state in (("known", None), ("learned", "observation")):
        callback = EmpowermentCallback(env_state=env_state)
        model.learn(0, callback=callback)
        yield Row(
            f"A measurement of EmpowermentCallback, {name} model",
            best_time(partial(callback._try_measurement, 0), repeats=3),
            "2,048 steps of PPO",
            training,
        )


def command() -> Row:
    def children_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    arguments = ["empowerment", "--layout", "open", "--set", "slip_prob=0.2", "--horizon", "5"]
    before = children_seconds()
    with tempfile.TemporaryDirectory() as folder:
        line = [sys.executable, "-m", "autonomy_gym", *arguments, "--out", folder]
        subprocess.run(line, check=True, capture_output=True)
    return Row(f"`autonomy-gym {' '.join(arguments)}`", children_seconds() - before)


def run() -> Iterator[Row]:
    room = MazeEnv("open", slip_prob=0.2)
    yield against_baseline("Open 10×10 room", room)
    yield against_baseline("10×10 maze", MazeEnv("maze", slip_prob=0.2))
    yield alone("The room's causal path entropy, horizon 5", partial(causal_path_entropy, room, 5))
    yield alone("The room's center, horizon 10", partial(empowerment, room, 10, states=CENTER))
    larger = random_maze(35, 0.2, slip_prob=0.2)
    yield alone("Random 35×35 maze, slip 0.2, horizon 5", partial(empowerment, larger, 5))
    for side, walls in ((100, 0.0), (100, 0.25), (316, 0.25)):
        case = f"Deterministic {side}×{side} maze with {walls:.0%} walls, horizon 50"
        yield alone(case, partial(empowerment, random_maze(side, walls), 50))
    yield wrapper_step()
    yield from callback_costs()
    yield command()
