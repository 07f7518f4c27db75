"""Linear Gaussian systems, whose measures follow from their stationary covariance."""

from dataclasses import dataclass
from typing import Self

import cvxpy as cp
import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from autonomy_gym._utils.types import Floats
from autonomy_gym.information.measures import Measures


@dataclass(frozen=True)
class LinearSystem:
    """S' = own @ S + drive @ E + noise, and E' = persistence * E + noise."""

    own: Floats
    drive: Floats
    persistence: float

    @classmethod
    def random(cls, n_units: int, rng: np.random.Generator) -> Self:
        own = rng.normal(size=(n_units, n_units))
        own *= rng.uniform(0.5, 0.9) / np.abs(np.linalg.eigvals(own)).max()
        drive = rng.normal(0, rng.uniform(0.2, 1), (n_units, rng.integers(1, 5)))
        return cls(own, drive, rng.choice([0, 0.5, 0.8]))

    @property
    def step(self) -> Floats:
        """From (S, E) to (S', E')."""
        return np.block(
            [[self.own, self.drive], [0 * self.drive.T, self.persistence * np.eye(self.n_env)]]
        )

    @property
    def n_env(self) -> int:
        return self.drive.shape[1]

    def stationary(self) -> Floats:
        return solve_discrete_lyapunov(self.step, np.eye(len(self.step)))

    def run(self, n_episodes: int, n_steps: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        step = self.step
        path = [rng.multivariate_normal(np.zeros(len(step)), self.stationary(), n_episodes)]
        for _ in range(n_steps):
            path.append(path[-1] @ step.T + rng.normal(size=path[-1].shape))
        memory, env = np.split(np.stack(path, axis=1), [len(self.own)], axis=2)
        return memory, env[:, :-1]

    def truth(self, blur: float) -> Measures:
        """The union comes from a general solver, and so checks the estimator's closed form."""
        n, pair = len(self.own), self.stationary()
        lagged = (self.step @ pair)[:n]
        pair[range(n), range(n)] *= 1 + n * blur**2
        alone = pair[:n, :n]
        by_agent, by_env, by_both = (
            alone - lagged[:, part] @ np.linalg.solve(pair[part, part], lagged[:, part].T)
            for part in (slice(n), slice(n, None), slice(None))
        )
        left = cp.Variable((n, n), PSD=True)
        problem = cp.Problem(cp.Maximize(cp.log_det(left)), [left << by_agent, left << by_env])
        problem.solve(cp.CLARABEL)
        logs = [np.linalg.slogdet(matrix)[1] for matrix in (alone, by_agent, by_env, by_both)]
        agent, env, total, union = (logs[0] - np.array([*logs[1:], problem.value])) / np.log(4)
        return Measures.from_atoms(agent + env - union, total - union, union - env, union - agent)
