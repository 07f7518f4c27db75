"""Agents whose measures are known exactly, to calibrate the estimator against.

A machine reads E, a Markov chain of its own, and moves by `update[s, e, s']`. Its true values are
those of the expected counts of triples in the episodes that are sampled, so no episode has to be
long enough to be stationary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from autonomy_gym._utils.types import Array, Floats, Ints
from autonomy_gym.information.measures import Measures

Generator = np.random.Generator


@dataclass(frozen=True)
class Machine:
    update: Floats
    env_transitions: Floats
    initial: Floats
    """The distribution of the first memory. The first E is uniform."""

    def truth(self, lengths: Sequence[int], pid: str = "broja") -> Measures:
        n_env = len(self.env_transitions)
        pairs = np.outer(self.initial, np.full(n_env, 1 / n_env))
        visits = np.zeros_like(pairs)
        for n_running in np.bincount(lengths)[::-1].cumsum()[-2::-1]:
            visits += n_running * pairs
            pairs = np.einsum("se,set->te", pairs, self.update) @ self.env_transitions
        joint = np.einsum("se,set->tse", visits / visits.sum(), self.update)
        return Measures.from_joint(np.where(joint > 1e-9, joint, 0), pid=pid)

    def run(self, lengths: Sequence[int], rng: Generator) -> tuple[list[Ints], list[Ints]]:
        """Each episode's T+1 states and T values of E."""

        def draw(cumulative: Floats) -> Ints:
            return (cumulative[..., :-1] < rng.random((len(lengths), 1))).sum(axis=1)

        update, env_transitions = self.update.cumsum(-1), self.env_transitions.cumsum(-1)
        states = [draw(self.initial.cumsum())]
        env = [rng.integers(len(env_transitions), size=len(lengths))]
        for _ in range(max(lengths)):
            states.append(draw(update[states[-1], env[-1]]))
            env.append(draw(env_transitions[env[-1]]))
        return (
            [row[: n + 1] for row, n in zip(np.transpose(states), lengths, strict=True)],
            [row[:n] for row, n in zip(np.transpose(env), lengths, strict=True)],
        )


def sticky(n: int, stay: float) -> Floats:
    """Transitions that stay with probability `stay`, and otherwise draw any state."""
    return stay * np.eye(n) + (1 - stay) / n


def from_rule(n_states: int, n_env: int, rule: Callable[[Ints, Ints], Ints]) -> Machine:
    """The deterministic machine s' = rule(s, e), with independent and uniform E."""
    update = np.eye(n_states)[rule(*np.indices((n_states, n_env)))]
    return Machine(update, sticky(n_env, 0), np.full(n_states, 1 / n_states))


def _random_rows(n: int, n_env: int, rng: Generator) -> Floats:
    return np.eye(n)[rng.integers(n, size=(n, n_env))]


def _slipping(n: int, n_env: int, rng: Generator) -> Floats:
    return _random_rows(n, n_env, rng) @ sticky(n, rng.uniform(0.7, 0.98))


def _branching(n: int, n_env: int, rng: Generator) -> Floats:
    weights = rng.dirichlet(np.ones(rng.integers(2, 5)), (n, n_env))
    return sum(
        weight[..., None] * _random_rows(n, n_env, rng) for weight in weights.transpose(2, 0, 1)
    )


def _dirichlet(n: int, n_env: int, rng: Generator) -> Floats:
    return rng.dirichlet(np.full(n, rng.choice([0.05, 0.1, 0.3, 1.0])), (n, n_env))


def _rare_states(n: int, n_env: int, rng: Generator) -> Floats:
    masses = rng.permutation(np.arange(1, n + 1) ** -1.5)
    return rng.dirichlet(rng.uniform(1, 4) * masses / masses.sum(), (n, n_env))


def _lingering(n: int, n_env: int, rng: Generator) -> Floats:
    stay = rng.uniform(0.5, 0.9)
    return stay * np.eye(n)[:, None] + (1 - stay) * _random_rows(n, n_env, rng)


def _mixed(n: int, n_env: int, rng: Generator) -> Floats:
    """Follows its own state at some steps and the environment at others."""
    own, driven = (rng.dirichlet(np.full(n, 0.1), shape) for shape in ((n, 1), (1, n_env)))
    share = rng.choice([0, 0.3, 0.7, 1])
    return share * own + (1 - share) * driven


FAMILIES = {
    "deterministic": _random_rows,
    "slipping": _slipping,
    "branching": _branching,
    "Dirichlet": _dirichlet,
    "rare states": _rare_states,
    "lingering": _lingering,
    "mixed": _mixed,
}


def random_machine(family: str, n_states: int, n_env: int, rng: Generator) -> Machine:
    env_transitions = sticky(n_env, rng.choice([0, 0, 0.5, 0.8]))
    update = FAMILIES[family](n_states, n_env, rng)
    return Machine(update, env_transitions, update.mean(axis=(0, 1)))


LAYOUTS = ("even", "ragged", "few", "one run")


def episode_lengths(layout: str, n_samples: int, rng: Generator) -> list[int]:
    if layout == "ragged":
        cuts = rng.choice(np.arange(1, n_samples), n_samples // 30 - 1, replace=False)
        return np.diff([0, *np.sort(cuts), n_samples]).tolist()
    n_episodes = {"even": n_samples // 30, "few": 8, "one run": 1}[layout]
    return [n_samples // n_episodes] * n_episodes


def embed(states: list[Ints], n_units: int, rng: Generator, noise: float = 0.05) -> list[Floats]:
    """Give each state a standard normal vector, and add independent noise at each step."""
    codes = rng.standard_normal((np.concatenate(states).max() + 1, n_units))
    return [codes[row] + noise * rng.standard_normal((len(row), n_units)) for row in states]


def add_nuisance(memory: list[Floats], kind: str, rng: Generator) -> list[Floats]:
    """Add independent noise with as much variance as the signal, and mix it into every unit."""
    n_units = memory[0].shape[1]
    n_noisy = {"as many units": n_units, "three strong units": 3}[kind]
    rotation = np.linalg.qr(rng.standard_normal((n_units + n_noisy,) * 2))[0]
    strength = np.sqrt(n_units / n_noisy)
    return [
        np.hstack([rows, strength * rng.standard_normal((len(rows), n_noisy))]) @ rotation
        for rows in memory
    ]


def smooth_memory(
    n_episodes: int,
    n_steps: int,
    n_units: int,
    rng: Generator,
    *,
    persistence: float = 0.95,
    gain: float = 0.5,
    squash: Callable[[Array], Array] = np.tanh,
) -> tuple[Floats, Floats]:
    """A memory that is a smooth function of a slow 4-D state, so that A_0 is 0, and that state."""
    shocks = rng.standard_normal((n_episodes, n_steps + 1, 4))
    shocks[:, 1:] *= np.sqrt(1 - persistence**2)
    env = lfilter([1], [1, -persistence], shocks, axis=1)
    weights, offsets = gain * rng.standard_normal((4, n_units)), rng.normal(0, 0.5, n_units)
    return squash(env @ weights + offsets), env[:, 1:]


def sticky_bit(n_episodes: int, n_steps: int, flip: float, rng: Generator) -> tuple[Ints, float]:
    """A bit that flips with probability `flip`, and the information that it carries forward."""
    flips = rng.random((n_episodes, n_steps + 1)) < flip
    bits = (rng.integers(2, size=(n_episodes, 1)) + flips.cumsum(axis=1)) % 2
    return bits, float(1 + flip * np.log2(flip) + (1 - flip) * np.log2(1 - flip))
