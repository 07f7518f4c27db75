"""Print the tables of docs/estimation.md: `python -m scripts.checks.calibrate [SEED] [REPEATS]`."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from autonomy_gym.estimation import Bins, Estimator, Trajectories, estimate_gaussian
from autonomy_gym.information.measures import ATOMS, Measures
from scripts.checks import machines
from scripts.checks.linear import LinearSystem

SCORED = ("a_m", "a_star", "ntic", *ATOMS)
DEFAULT, PAPER = Estimator(), Estimator(Bins(), intervals=False)
# The solver's tolerance, for intervals that have no width.
SLACK = 1e-6

Generator = np.random.Generator
Case = tuple[Trajectories, Measures]


@dataclass(frozen=True)
class Score:
    error: float
    coverage: float
    is_flagged: bool
    papers_error: float


def compare(measures: Measures, truth: Measures) -> tuple[float, float]:
    """The worst error, and the share of the intervals that hold the truth."""
    true = np.array([getattr(truth, name) for name in SCORED])
    low, high = np.transpose([measures.interval(name) for name in SCORED])
    error = np.abs([getattr(measures, name) for name in SCORED] - true).max()
    return error, np.mean((low - SLACK <= true) & (true <= high + SLACK))


def score(trajectories: Trajectories, truth: Measures) -> Score:
    measures = DEFAULT(trajectories)
    is_flagged = measures.diagnostics.undersampled or measures.diagnostics.under_resolved
    return Score(*compare(measures, truth), is_flagged, compare(PAPER(trajectories), truth)[0])


def machine_case(
    rng: Generator,
    n_samples: int = 3000,
    n_states: tuple[int, int] = (2, 32),
    n_env: tuple[int, int] = (2, 8),
    nuisance: str | None = None,
    continuous_env: bool = False,
) -> Case:
    family = rng.choice(list(machines.FAMILIES))
    sizes = (rng.integers(*bounds, endpoint=True) for bounds in (n_states, n_env))
    machine = machines.random_machine(family, *sizes, rng)
    lengths = machines.episode_lengths(rng.choice(machines.LAYOUTS), n_samples, rng)
    states, env = machine.run(lengths, rng)

    if nuisance == "on every unit":
        memory = machines.embed(states, 2 ** rng.integers(5, 10), rng, noise=1.0)
    elif nuisance:
        memory = machines.add_nuisance(
            machines.embed(states, 2 ** rng.integers(3, 9), rng), nuisance, rng
        )
    else:
        memory = machines.embed(
            states, 2 ** rng.integers(3, 10), rng, rng.choice([0.01, 0.05, 0.1])
        )
    if continuous_env:
        env = [
            np.hstack([rows, rng.normal(size=(len(rows), 2))])
            for rows in machines.embed(env, 4, rng)
        ]
    return Trajectories.from_episodes(memory, env), machine.truth(lengths)


def noise_case(rng: Generator) -> Case:
    shape = rng.choice([20, 100]), 31, 2 ** rng.integers(10)
    memory = rng.choice([rng.standard_normal, rng.random])(shape)
    is_discrete = rng.random() < 0.7
    env = (
        rng.integers(4, size=(shape[0], 30)) if is_discrete else rng.normal(size=(shape[0], 30, 3))
    )
    return Trajectories.from_episodes(memory, env), Measures.from_atoms(0, 0, 0, 0)


# Each row's name, its share of the repeats, and its cases.
ROWS: list[tuple[str, float, Callable[[Generator], Case]]] = [
    ("2 to 32 states, 3,000 samples", 1, machine_case),
    ("2 to 32 states, 600 samples", 1, partial(machine_case, n_samples=600)),
    ("32 states, 3,000 samples", 0.25, partial(machine_case, n_states=(32, 32))),
    ("32 states, 600 samples", 0.5, partial(machine_case, n_samples=600, n_states=(32, 32))),
    (
        "16 to 64 values of E, up to 16 states",
        0.25,
        partial(machine_case, n_states=(2, 16), n_env=(16, 64)),
    ),
    (
        "E seen through noise, beside irrelevant floats",
        0.25,
        partial(machine_case, continuous_env=True),
    ),
    ("Nuisance noise in as many units", 0.25, partial(machine_case, nuisance="as many units")),
    (
        "Nuisance noise in three strong units",
        0.25,
        partial(machine_case, nuisance="three strong units"),
    ),
    ("Nuisance noise on every unit", 0.25, partial(machine_case, nuisance="on every unit")),
    ("Pure noise in 1 to 512 units", 0.5, noise_case),
]


def machine_table(seed: int, repeats: int) -> Iterator[str]:
    yield (
        "| Agent | Cases | Mean error | Worst error | Coverage | Flagged | Off by 0.2, no flag "
        "| Mean error of `Bins` |"
    )
    yield "|---|" + "--:|" * 7
    for row, (name, share, case) in enumerate(ROWS):
        rngs = np.random.default_rng([seed, row]).spawn(max(int(share * repeats), 1))
        scores = [score(*case(rng)) for rng in rngs]
        errors = np.array([score.error for score in scores])
        flagged = np.array([score.is_flagged for score in scores])
        cells = (
            f"{len(scores)} | {errors.mean():.3f} | {errors.max():.3f}",
            f"{np.mean([score.coverage for score in scores]):.0%} | {flagged.mean():.0%}",
            f"{np.mean((errors > 0.2) & ~flagged):.1%}",
            f"{np.mean([score.papers_error for score in scores]):.2f}",
        )
        yield f"| {name} | {' | '.join(cells)} |"


def smooth_errors(rng: Generator) -> list[float]:
    """By each estimator, the error of a smooth memory's A_0, and of its rise with a sticky bit."""
    shape = rng.choice([(100, 30), (30, 100), (10, 300), (1, 3000)])
    smooth, env = machines.smooth_memory(
        *shape,
        2 ** rng.integers(3, 10),
        rng,
        persistence=rng.choice([0.9, 0.95, 0.99]),
        gain=rng.choice([0.3, 0.5, 1.0]),
        squash=rng.choice([np.tanh, np.sin]),
    )
    bits, information = machines.sticky_bit(*shape, rng.choice([0.02, 0.05, 0.1]), rng)
    # The bit has as many units as the function, so the blur doesn't hide it.
    n_units = smooth.shape[2]
    memory = np.dstack(
        [
            smooth,
            bits[..., None] * rng.uniform(1, 2, n_units) + 0.01 * rng.normal(size=smooth.shape),
        ]
    )
    memory += rng.choice([0, 0.01, 0.05]) * rng.standard_normal(memory.shape)
    both = [Trajectories.from_episodes(units, env) for units in (memory[..., :n_units], memory)]
    errors = []
    for estimator in (DEFAULT, PAPER):
        without, with_bit = (estimator(trajectories).a_m for trajectories in both)
        errors += [without, abs(with_bit - without - information)]
    return errors


def smooth_table(seed: int, repeats: int) -> Iterator[str]:
    rngs = np.random.default_rng([seed, len(ROWS)]).spawn(max(repeats // 4, 1))
    errors = np.array([smooth_errors(rng) for rng in rngs])
    yield "| Quantity | Cases | Mean error | Worst error | Mean error of `Bins` |"
    yield "|---|" + "--:|" * 4
    for column, name in enumerate(["A_0, which is 0", "The rise of A_0 with a sticky bit"]):
        ours, papers = errors[:, column], errors[:, column + 2]
        cells = f"{len(ours)} | {ours.mean():.3f} | {ours.max():.3f} | {papers.mean():.2f}"
        yield f"| {name} | {cells} |"


def linear_table(seed: int, repeats: int) -> Iterator[str]:
    yield "| Units | Cases | Mean error | Worst error | Coverage | Largest A_0 |"
    yield "|--:|" + "--:|" * 5
    for n_units in (1, 2, 4, 8, 16):
        errors, covered, largest = [], [], 0.0
        for rng in np.random.default_rng([seed, n_units]).spawn(max(repeats // 10, 1)):
            system = LinearSystem.random(n_units, rng)
            truth, shape = system.truth(blur=0.1), rng.choice([(100, 30), (1, 3000)])
            error, coverage = compare(estimate_gaussian(*system.run(*shape, rng)), truth)
            errors, covered, largest = (
                [*errors, error],
                [*covered, coverage],
                max(largest, truth.a_m),
            )
        cells = (
            f"{np.mean(errors):.3f} | {max(errors):.3f} | {np.mean(covered):.0%} | {largest:.1f}"
        )
        yield f"| {n_units} | {len(errors)} | {cells} |"


def main(seed: int = 2022, repeats: int = 200) -> None:
    for table in (machine_table, smooth_table, linear_table):
        for line in table(seed, repeats):
            print(line, flush=True)
        print()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
