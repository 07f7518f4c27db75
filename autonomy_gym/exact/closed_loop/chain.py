"""A controller and an environment as one Markov chain.

Its states are the pairs x = (environment's state, S) at the start of a step. A step has two
halves. In a *reading*, the controller draws an observation and moves from S to S'. Then it acts
and the environment moves. Only the pairs that can be reached from the start are kept.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.envs.model import TabularModel
from autonomy_gym.exact.closed_loop.controllers import Controller
from autonomy_gym.exact.markov.chains import long_run_distribution, reachable, with_restart

MAX_STEPS = 3 * 10**7
MAX_EPISODE_WORK = 10**10


@dataclass(frozen=True, eq=False)
class ClosedLoop:
    """The chain of pairs, with each step split into a reading and a move.

    Attributes:
        start: By pair, the probability of starting there.
        env_state: By pair, the environment's state.
        memory: By pair, S.
        origin: By reading, the pair that it starts from.
        symbol: By reading, E.
        next_memory: By reading, S'.
        probability: By reading, its probability given its origin.
        onward: `[reading, pair]`, the probability that the episode goes on to that pair.
        ending: By reading, the probability that the step terminates.
    """

    start: Floats
    env_state: Ints
    memory: Ints
    origin: Ints
    symbol: Ints
    next_memory: Ints
    probability: Floats
    onward: sparse.csr_array
    ending: Floats

    @classmethod
    def of(cls, model: TabularModel, controller: Controller, labels: Ints | None) -> Self:
        """E is `labels[state]`, or the observation where `labels` is None."""
        _check_fit(model, controller)
        n_memories = len(controller.initial)
        origin, observation, next_memory, probability = _readings(model, controller)
        state = origin // n_memories
        moves, ending = _moves(model, controller)
        read = state * n_memories + next_memory
        _check_size(np.diff(moves.indptr)[read].sum())
        onward = moves[read]
        start = np.outer(model.initial, controller.initial).ravel()

        reads = _by_origin(origin, probability, len(start))
        is_kept = reachable(reads @ onward, np.flatnonzero(start))
        pairs, kept = np.flatnonzero(is_kept), np.flatnonzero(is_kept[origin])
        return cls(
            start=start[pairs] / start.sum(),
            env_state=pairs // n_memories,
            memory=pairs % n_memories,
            origin=np.searchsorted(pairs, origin[kept]),
            symbol=(observation if labels is None else labels[state])[kept],
            next_memory=next_memory[kept],
            probability=probability[kept],
            onward=onward[kept][:, pairs],
            ending=ending[read[kept]],
        )

    def long_run_visits(self) -> Floats:
        """The share of steps that start in each pair, if termination restarts both sides."""
        reads = _by_origin(self.origin, self.probability, len(self.start))
        chain = with_restart(reads @ self.onward, reads @ self.ending, self.start)
        # A model's rows may each be off by rounding, and a step multiplies several of them.
        chain = sparse.diags_array(1 / chain.sum(axis=1)) @ chain
        # Restarting takes no time, so the share of the state that stands for it is left out.
        visits = long_run_distribution(chain, np.append(self.start, 0))[:-1]
        return np.asarray(visits / visits.sum())

    def episode_visits(self, n_steps: int) -> Floats:
        """The expected number of an episode's first `n_steps` steps that start in each pair."""
        reads = _by_origin(self.origin, self.probability, len(self.start))
        forward = sparse.csr_array((reads @ self.onward).T)
        if n_steps * forward.nnz > MAX_EPISODE_WORK:
            raise ValueError(
                f"episode_steps must be at most {MAX_EPISODE_WORK // forward.nnz:,} for a model "
                "of this size. Pass None for the long run."
            )
        visits, present = np.zeros(len(self.start)), self.start
        for _ in range(n_steps):
            visits += present
            present = forward @ present
        return visits


def _by_origin(origin: Ints, probability: Floats, n_pairs: int) -> sparse.csr_array:
    readings = np.arange(len(origin))
    return sparse.csr_array((probability, (origin, readings)), shape=(n_pairs, len(origin)))


def _readings(model: TabularModel, controller: Controller) -> tuple[Ints, Ints, Ints, Floats]:
    """Each possible reading's pair, observation, next memory and probability."""
    n_memories = len(controller.initial)
    shown = model.observations.tocoo()
    updates = sparse.csr_array(controller.update.swapaxes(0, 1).reshape(-1, n_memories**2))
    _check_size(np.diff(updates.indptr)[shown.col].sum())
    readings = updates[shown.col].tocoo()
    memory, next_memory = np.divmod(readings.col.astype(np.int64), n_memories)
    state, observation, odds = (a[readings.row] for a in (*shown.coords, shown.data))
    return (
        state.astype(np.int64) * n_memories + memory,
        observation,
        next_memory,
        odds * readings.data,
    )


def _moves(model: TabularModel, controller: Controller) -> tuple[sparse.csr_array, Floats]:
    """From each pair (state, S'): the probability of each next pair, and of terminating."""
    n_memories, n_used = controller.act.shape
    act = np.pad(controller.act, ((0, 0), (0, model.n_actions - n_used)))
    outcomes = model.transitions("drop").tocoo()
    state, action = np.divmod(outcomes.row.astype(np.int64), model.n_actions)
    memories_by_action = sparse.csr_array(act.T)
    _check_size(np.diff(memories_by_action.indptr)[action].sum())
    taken = memories_by_action[action].tocoo()
    outcome, memory = taken.coords
    source, target = (
        states[outcome].astype(np.int64) * n_memories + memory for states in (state, outcomes.col)
    )
    n_pairs = model.n_states * n_memories
    moves = sparse.csr_array(
        (outcomes.data[outcome] * taken.data, (source, target)), shape=(n_pairs, n_pairs)
    )
    ending = np.bincount(model.outcome_rows, model.probability * model.terminated)
    return moves, (ending.reshape(model.n_states, -1) @ act.T).ravel()


def _check_fit(model: TabularModel, controller: Controller) -> None:
    n_read, n_used = controller.update.shape[1], controller.act.shape[1]
    if n_read != model.n_observations:
        raise ValueError(
            f"The controller reads {n_read} observations, but the environment has "
            f"{model.n_observations}. Give update a middle axis of that length."
        )
    if n_used > model.n_actions:
        raise ValueError(
            f"The controller takes {n_used} actions, but the environment has {model.n_actions}. "
            "Give act a last axis of that length."
        )


def _check_size(n_steps: int) -> None:
    if n_steps > MAX_STEPS:
        raise ValueError(
            f"Together, this environment and controller have {n_steps:,} possible steps, past the "
            f"limit of {MAX_STEPS:,}. Use smaller ones, or sample with ag.measure."
        )
