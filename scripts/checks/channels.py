"""Try the capacity solver on random and degenerate channels.

python -m scripts.checks.channels [COUNT]
"""

import sys

import numpy as np
from scipy.special import entr

from autonomy_gym._utils.types import Floats
from autonomy_gym.information.capacity.cascade import Cascade, Stages
from autonomy_gym.information.capacity.newton import SMALLEST_MASS
from autonomy_gym.information.capacity.solver import capacity, max_output_entropy

KINDS = ("dirichlet", "alike", "extreme", "tied", "low rank", "rare outputs", "smooth", "certain")


def random_channel(kind: str, rng: np.random.Generator) -> Floats:
    m, n = rng.integers(1, [60, 25] if rng.random() < 0.8 else [400, 90])
    noise = rng.random((m, n))
    match kind:
        case "dirichlet":
            rows = rng.dirichlet(np.full(n, 10 ** rng.uniform(-2.5, 3)), m)
        case "alike":
            rows = rng.dirichlet(np.ones(n)) * (1 + 10 ** rng.uniform(-10, -1) * noise)
        case "extreme":
            rows = 10 ** (-rng.choice([5, 20, 300]) * noise)
        case "tied":
            rows = np.eye(n)[rng.integers(n, size=m)] + (noise < rng.random())
        case "low rank":
            rank = rng.integers(1, 6)
            rows = rng.dirichlet(np.full(rank, 0.2), m) @ rng.dirichlet(np.full(n, 0.3), rank)
        case "rare outputs":
            common = rng.dirichlet(np.full(n, 0.3), m)[rng.integers(m, size=m) // 3]
            rows = np.hstack([common, np.diag(10 ** rng.uniform(-14, -1, m))])
        case "smooth":
            distances = np.linspace(0, 1, m)[:, None] - np.linspace(-0.2, 1.2, n)
            rows = np.exp(-(distances**2) / 10 ** rng.uniform(-3, 1)) + 1e-300
        case _:
            rows = np.eye(n)[rng.integers(n, size=m)] + 10 ** rng.uniform(-16, -2) * noise**8
    return rows / rows.sum(axis=1, keepdims=True)


def check_channel(rows: Floats) -> float:
    """The most by which an answer can be wrong, in bits, by bounds recomputed from its weights."""
    channel, errors = Cascade(Stages.from_matrix(rows)), []
    for solve, costs in ((capacity, entr(rows).sum(axis=1)), (max_output_entropy, 0 * rows[:, 0])):
        best = solve(channel)
        output = best.weights @ rows[best.inputs]
        lower = (entr(output).sum() - best.weights @ costs[best.inputs]) / np.log(2)
        upper = np.max(-rows @ np.log(np.maximum(output, SMALLEST_MASS)) - costs) / np.log(2)
        errors += [abs(best.bits - lower), upper - best.bits, best.gap]
    return float(np.max(errors))


def main(count: int = 10_000) -> None:
    rng, worst = np.random.default_rng(1), 0.0
    for kind in KINDS:
        error = max(check_channel(random_channel(kind, rng)) for _ in range(count // len(KINDS)))
        print(f"{kind}: at most {error:.1e} bits from the optimum", flush=True)
        worst = max(worst, error)
    if not worst <= 1e-8:
        sys.exit("An answer is not certified to 1e-8 bits.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
