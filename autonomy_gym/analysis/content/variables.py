"""The environment's variables: reading them, and their values across episodes at one step."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Self

import numpy as np
from scipy.special import entr, ndtri
from scipy.stats import rankdata

from autonomy_gym._utils.types import Floats, Ints
from autonomy_gym.estimation.labels import count, label_rows, relabel
from autonomy_gym.estimation.states import tabulate_states
from autonomy_gym.rollouts.env_state import StateReader, state_reader
from autonomy_gym.rollouts.environments.batches import Batch
from autonomy_gym.rollouts.episodes import Episode

Variables = Mapping[str, Callable[[Any], Any]]

MAX_VARIABLES = 64
# Numbers with more values than this at a step, or with few episodes for each, are continuous.
MAX_CLASSES, EPISODES_PER_CLASS = 256, 3
MAX_COMPONENTS, N_QUANTILES = 8, 4
# Below this chance that two episodes have the same value, such pairs must be sought.
RARELY_EQUAL = 0.1


@dataclass(frozen=True, eq=False)
class Values:
    """One variable in some episodes."""

    classes: Ints
    """Its values, or the quarters of a continuous one."""
    targets: Floats
    """What a decoder predicts: indicators of the classes, or uncorrelated normal scores."""
    is_continuous: bool
    labels: Ints
    """Its exact values."""

    @property
    def entropy(self) -> float:
        """In bits, of the values in this sample."""
        return float(entr(np.bincount(self.labels) / len(self.labels)).sum() / np.log(2))

    @property
    def is_rich(self) -> bool:
        return bool(np.square(np.bincount(self.labels) / len(self.labels)).sum() < RARELY_EQUAL)

    def nearest(self, receivers: Ints, candidates: Ints, rng: np.random.Generator) -> Ints:
        """For each receiver, another of the candidates with the same value or the closest."""
        candidates = rng.permutation(candidates)
        ours, theirs = self.targets[receivers], self.targets[candidates]
        closeness = ours @ theirs.T - np.square(theirs).sum(axis=1) / 2
        closeness[self.labels[receivers, None] == self.labels[candidates]] = np.inf
        closeness[receivers[:, None] == candidates] = -np.inf
        return np.asarray(candidates[closeness.argmax(axis=1)])


@dataclass(frozen=True, eq=False)
class Variable:
    """A variable at every recorded step."""

    rows: Floats
    labels: Ints
    is_numeric: bool

    @classmethod
    def of(cls, name: str, values: list[Any]) -> Self:
        try:
            rows, is_nominal = tabulate_states([values])
        except ValueError as error:
            raise ValueError(f"The variable {name!r} cannot be read: {error}") from error
        if not np.isfinite(rows).all():
            raise ValueError(f"The variable {name!r} is NaN or infinite. Use None for no value.")
        return cls(rows, label_rows(rows), not np.ptp(rows[:, is_nominal], axis=0).any())

    def at(self, steps: Ints) -> Values:
        labels = np.unique(self.labels[steps], return_inverse=True)[1]
        most = int(min(MAX_CLASSES, len(steps) / EPISODES_PER_CLASS))
        if not self.is_numeric or count(labels) <= most:
            # The rarest names share a class.
            classes = (
                np.argsort(-np.bincount(labels), kind="stable").argsort()[labels].clip(max=most)
            )
            return Values(classes, np.eye(count(classes), dtype=np.float32)[classes], False, labels)
        scores = ndtri(rankdata(self.rows[steps], axis=0) / (len(steps) + 1))
        scores, spreads, _ = np.linalg.svd(scores - scores.mean(axis=0), full_matrices=False)
        scores = scores[:, spreads > 0.1 * spreads[0]][:, :MAX_COMPONENTS] * np.sqrt(len(steps))
        cuts = np.quantile(scores[:, 0], np.arange(1, N_QUANTILES) / N_QUANTILES)
        return Values(relabel(cuts.searchsorted(scores[:, 0])), scores, True, labels)


def variable_reader(batch: Batch, variables: Variables | None) -> StateReader:
    if variables is None:
        if batch.has_attr("get_variables"):
            return StateReader("state", lambda batch, lanes: batch.call("get_variables", lanes))
        return state_reader(batch, None)
    if not (
        isinstance(variables, Mapping) and variables and all(map(callable, variables.values()))
    ):
        raise ValueError(
            "variables must map names to functions of the environment, such as "
            f'{{"cue": lambda env: env.cue}}, got {variables!r}.'
        )
    return state_reader(batch, lambda env: {name: read(env) for name, read in variables.items()})


def split_variables(episodes: list[Episode], whole: str) -> dict[str, Variable]:
    """A dict's keys, a tuple's parts or a vector's entries. `whole` names the state."""
    columns = _columns([state for episode in episodes for state in episode.env_states], whole)
    if len(columns) > MAX_VARIABLES:
        raise ValueError(
            f"The {whole} has {len(columns)} variables, and the limit is {MAX_VARIABLES}. Name "
            "those that matter with variables=."
        )
    return {name: Variable.of(name, values) for name, values in columns.items()}


def _columns(states: list[Any], name: str) -> dict[str, list[Any]]:
    if is_dataclass(states[0]):
        states = [{part.name: getattr(one, part.name) for part in fields(one)} for one in states]
    kinds = set(map(type, states))
    if all(issubclass(kind, Mapping) for kind in kinds):
        keys = dict.fromkeys(key for state in states for key in state)
        return {str(key): [state.get(key) for state in states] for key in keys}
    is_vector = kinds == {np.ndarray} and states[0].ndim == 1 and len(states[0]) < MAX_VARIABLES
    is_sequence = is_vector or all(issubclass(kind, tuple | list) for kind in kinds)
    if not is_sequence or len(set(map(len, states))) > 1 or len(states[0]) < 2:
        return {name: states}
    names = getattr(states[0], "_fields", [f"{name}[{n}]" for n in range(len(states[0]))])
    columns: dict[str, list[Any]] = {}
    for part, values in zip(names, zip(*states, strict=True), strict=True):
        inner = {part: list(values)} if is_vector else _columns(list(values), part)
        columns |= inner if len(columns) + len(inner) <= MAX_VARIABLES else {part: list(values)}
    return columns
