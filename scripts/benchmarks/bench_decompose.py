"""`decompose` beside a sparse cvxpy + Clarabel model, both given the same `coo_array`."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import autonomy_gym as ag
from autonomy_gym.information.joint import JointTable, as_table
from scripts.benchmarks.harness import Row, best_time, peak_bytes
from scripts.checks import tables
from scripts.checks.cvxpy_peer import unique_1
from scripts.checks.estimator_tables import HELD_OUT, TASKS, estimator_tables
from scripts.checks.lstm_tables import binned, clustered, rollouts

PEER = "cvxpy + Clarabel"
# The estimator's tables with more variables than this take the baseline minutes, and go without.
MAX_PEER_VARIABLES = 20_000


def usual_tables() -> Iterator[tuple[str, JointTable]]:
    yield "LSTM, hide_prob 0, bins, 600 samples", binned(*rollouts(0.0, 600))
    for hide_prob in (0.5, 0.9):
        for n_samples in (600, 6000):
            episodes = rollouts(hide_prob, n_samples)
            yield f"LSTM, hide_prob {hide_prob}, bins, {n_samples:,} samples", binned(*episodes)
    for n_clusters in (16, 32, 64):
        yield f"LSTM, {n_clusters} clusters", clustered(*episodes, n_clusters)
    rng = np.random.default_rng(0)
    for size in (2, 4, 8, 16, 24):
        yield f"dense {size}×{size}×{size}", as_table(tables.dense(rng, (size,) * 3))
    yield "noisy 16×16×16", tables.noisy(rng, (16, 16, 16), 2000, noise=0.03)
    yield "noisy 32×32×25", tables.noisy(rng, (32, 32, 25), 6000, noise=0.01)


def larger_tables() -> Iterator[tuple[str, JointTable]]:
    rng = np.random.default_rng(1)
    episodes = rollouts(0.9, 60_000)
    yield "LSTM, bins, 60,000 samples", binned(*episodes)
    yield "LSTM, 256 clusters", clustered(*episodes, 256)
    yield "noisy 32×32×64", tables.noisy(rng, (32, 32, 64), 3000, noise=0.0)
    yield "noisy 8×8×2,000", tables.noisy(rng, (8, 8, 2000), 6000, noise=0.1)
    yield "band of 2,000 symbols", tables.band(rng, 2000)
    for shape in ((1000, 2, 2), (5000, 2, 2), (500, 3, 3), (100, 8, 8)):
        yield "dense {:,}×{}×{}".format(*shape), as_table(tables.dense(rng, shape))
    yield "noisy 1,000×10×10", tables.noisy(rng, (1000, 10, 10), 3000, noise=0.9)


def compare(case: str, table: JointTable) -> Row:
    joint = sparse.coo_array((table.masses, table[:3]))
    ours, answers = partial(ag.decompose, joint), []

    def peer() -> None:
        answers.append(unique_1(joint))

    peer_seconds = best_time(peer, repeats=1, warm_up=False)
    if is_quick := peer_seconds < 0.5:
        peer_seconds = best_time(peer, repeats=10, warm_up=False)
    seconds = best_time(ours, repeats=10 if is_quick else 2)
    note = f"{joint.nnz:,} triples, differ by {abs(ours().unique_1 - answers[0]):.0e} bit"
    return Row(case, seconds, PEER, peer_seconds, peak_bytes(ours), note)


def n_variables(table: JointTable) -> int:
    """The triples that both margins allow."""
    rows, columns = (np.unique([table.target, side], axis=1)[0] for side in table[1:3])
    return int(np.bincount(rows) @ np.bincount(columns))


def with_mean(name: str, rows: Iterable[Row]) -> Iterator[Row]:
    compared = []
    for row in rows:
        yield row
        if row.baseline:
            compared.append(row)
    yield Row(
        f"**{name}**: geometric mean of the {len(compared)} above",
        statistics.geometric_mean(row.seconds for row in compared),
        PEER,
        statistics.geometric_mean(row.baseline_seconds for row in compared),
    )


def estimator_rows(tasks: Iterable[str]) -> Iterator[Row]:
    for task in tasks:
        for case, table in estimator_tables(task):
            if (size := n_variables(table)) <= MAX_PEER_VARIABLES:
                yield compare(case, table)
            else:
                seconds = best_time(partial(ag.decompose, table), repeats=1, warm_up=False)
                yield Row(case, seconds, note=f"{size:,} variables")


def hopeless_jobs() -> Iterator[tuple[str, Callable[[], object]]]:
    rng = np.random.default_rng(2)
    yield "dense 128×128×128", partial(ag.decompose, tables.dense(rng, (128, 128, 128)))
    for n_samples, n_symbols in ((10**6, 10**4), (300_000, 10**5), (10**6, 10**6)):
        table = JointTable.from_columns(*rng.integers(n_symbols, size=(3, n_samples)))
        yield f"{n_samples:,} random triples of {n_symbols:,} symbols", partial(ag.decompose, table)
    for n in (30_000, 100_000):
        states = np.arange(n)
        targets = np.r_[(states + 1) % n, (states - 1) % n, rng.integers(n, size=4 * n)]
        odds = np.repeat([0.4998] * 2 + [0.0001] * 4, n)
        chain = sparse.csr_array((odds, (np.tile(states, 6), targets)))
        job = partial(ag.exact.long_run_distribution, chain, np.full(n, 1 / n))
        yield f"a ring of {n:,} states with rare random jumps", job


def refusals() -> Iterator[Row]:
    def be_refused(job: Callable[[], object]) -> None:
        with pytest.raises(ValueError, match="limit"):
            job()

    for case, job in hopeless_jobs():
        yield Row(f"Refusing {case}", best_time(partial(be_refused, job), repeats=2, warm_up=False))


def run() -> Iterator[Row]:
    unique_1(sparse.coo_array(np.ones((2, 2, 2))))  # cvxpy's first call loads its solvers.
    yield from with_mean("Tuned on", estimator_rows(task for task in TASKS if task not in HELD_OUT))
    yield from with_mean("Held out", estimator_rows(HELD_OUT))
    yield from with_mean("Other tables", (compare(*case) for case in usual_tables()))
    yield from with_mean("Larger tables", (compare(*case) for case in larger_tables()))
    yield from refusals()
