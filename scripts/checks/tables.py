"""Seeded joint tables for checking and timing `decompose`."""

from collections.abc import Callable

import numpy as np

from autonomy_gym._utils.types import Floats
from autonomy_gym.information.joint import JointTable

Generator = np.random.Generator


def dense(rng: Generator, shape: tuple[int, ...], concentration: float = 0.5) -> Floats:
    """Dirichlet masses on every triple."""
    return rng.dirichlet(np.full(np.prod(shape), concentration)).reshape(shape)


def noisy(rng: Generator, shape: tuple[int, ...], n_samples: int, noise: float) -> JointTable:
    """Samples of a target that is a random function of the sources, but for a share of noise."""
    x, y = (rng.integers(size, size=n_samples) for size in shape[1:])
    target = rng.integers(shape[0], size=shape[1:])[x, y]
    is_noise = rng.random(n_samples) < noise
    return JointTable.from_columns(
        np.where(is_noise, rng.integers(shape[0], size=n_samples), target), x, y
    )


def band(rng: Generator, n_symbols: int) -> JointTable:
    """Both sources lie within two steps of the target, on a ring, and the labels are shuffled."""
    target = rng.integers(n_symbols, size=20 * n_symbols)
    x, y = ((target + rng.integers(3, size=len(target))) % n_symbols for _ in range(2))
    return JointTable.from_columns(*(rng.permutation(n_symbols)[c] for c in (target, x, y)))


def _sparse(rng: Generator, shape: tuple[int, ...]) -> Floats:
    table = dense(rng, shape) * (rng.random(shape) < rng.uniform(0.03, 0.5))
    table[0, 0, 0] += 0.01
    return table


def _counts(rng: Generator, shape: tuple[int, ...]) -> Floats:
    n_samples = int(10 ** rng.uniform(0, 3))
    return 1.0 * rng.multinomial(n_samples, dense(rng, shape).ravel()).reshape(shape)


def _deterministic(rng: Generator, shape: tuple[int, ...]) -> Floats:
    function = rng.integers(shape[0], size=shape[1:])
    inputs = dense(rng, shape[1:]) if rng.random() < 0.5 else 1.0
    return np.equal.outer(np.arange(shape[0]), function) * inputs


def _channel(rng: Generator, n_inputs: int, n_outputs: int) -> Floats:
    return rng.dirichlet(np.full(n_outputs, rng.choice([0.1, 1.0, 10.0])), size=n_inputs)


def _markov_chain(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """The second source sees the target only through the first."""
    return dense(rng, shape[:2])[:, :, None] * _channel(rng, *shape[1:])


def _independent_sources(rng: Generator, shape: tuple[int, ...]) -> Floats:
    """Independent given the target."""
    return dense(rng, shape[:2])[:, :, None] * _channel(rng, shape[0], shape[2])[:, None, :]


def _independent(rng: Generator, shape: tuple[int, ...]) -> Floats:
    return dense(rng, shape[:1])[:, None, None] * dense(rng, shape[1:])


def _copies(rng: Generator, shape: tuple[int, ...]) -> Floats:
    return dense(rng, shape[:2])[:, :, None] * np.eye(shape[1])


def _repeated_symbols(rng: Generator, shape: tuple[int, ...]) -> Floats:
    return np.kron(_sparse(rng, tuple(size // 2 + 1 for size in shape)), np.ones((2, 2, 2)))


Family = Callable[[Generator, tuple[int, ...]], Floats]


def _nearly(family: Family) -> Family:
    def perturbed(rng: Generator, shape: tuple[int, ...]) -> Floats:
        table = family(rng, shape)
        return table / table.sum() + 10 ** rng.uniform(-15, -2) * _sparse(rng, table.shape)

    return perturbed


def _spanning(decades: int) -> Family:
    def spread(rng: Generator, shape: tuple[int, ...]) -> Floats:
        # Half of the tables have whole symbols that are rare, and not just single triples.
        if rng.random() < 0.5:
            exponent = rng.random(shape)
        else:
            exponent = sum(np.ix_(*(rng.random(size) ** 3 / 3 for size in shape)))
        return _sparse(rng, shape) * 10.0 ** (-decades * exponent)

    return spread


FAMILIES: dict[str, Family] = {
    "dense": dense,
    "peaked": lambda rng, shape: dense(rng, shape, 0.02),
    "nearly uniform": lambda rng, shape: dense(rng, shape, 10 ** rng.uniform(1, 8)),
    "sparse": _sparse,
    "counts": _counts,
    "deterministic": _deterministic,
    "nearly deterministic": _nearly(_deterministic),
    "Markov chain": _markov_chain,
    "nearly a Markov chain": _nearly(_markov_chain),
    "sources independent given the target": _independent_sources,
    "independent target": _independent,
    "equal sources": _copies,
    "nearly equal sources": _nearly(_copies),
    "repeated symbols": _repeated_symbols,
    "masses down to 1e-12": _spanning(12),
    "masses down to 1e-300": _spanning(300),
}


def random_table(family: str, seed: int, max_symbols: int = 8) -> Floats:
    rng = np.random.default_rng([seed, list(FAMILIES).index(family)])
    return FAMILIES[family](rng, tuple(rng.integers(2, max_symbols + 1, size=3)))
