"""Observations and actions as numbers, and back as values and as text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from scipy.spatial import KDTree

from autonomy_gym._utils.types import Array, Bools, Ints
from autonomy_gym.analysis.machine.table import UNSEEN
from autonomy_gym.estimation.labels import distinct
from autonomy_gym.rollouts.observations import split

Names = Mapping[int, str] | Sequence[str] | None
# A value of more numbers than this is written as its position among those seen.
MAX_NUMBERS_WRITTEN = 8
# A normalized observation is known again at up to this share of its distance from any other.
MAX_DRIFT = 0.4


def parts_of(observation: Any) -> dict[Any, Array]:
    """By key, by position in a tuple, or under the one key None."""
    if isinstance(observation, Mapping):
        return {key: np.asarray(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return dict(enumerate(map(np.asarray, observation)))
    return {None: np.asarray(observation)}


@dataclass(frozen=True, eq=False)
class Form:
    """One form in which the known observations may arrive, such as raw, normalized or stacked."""

    shapes: dict[Any, tuple[int, ...]]
    dtypes: dict[Any, np.dtype[Any]]
    """Floats that hold each part exactly, so that the type in which it arrives doesn't matter."""
    columns: Bools | slice
    """Which of an observation's numbers tell them apart."""
    known: dict[bytes, int]
    may_drift: bool
    """Whether it is normalized, by statistics that can move on."""

    @classmethod
    def of(
        cls, batch: Any, numbers: Ints, *, is_stacked: bool = False, may_drift: bool = False
    ) -> Self:
        """Of a stack, only what varies in `batch` is read, which must be the latest frame."""
        parts = parts_of(batch)
        shapes = {key: rows.shape[1:] for key, rows in parts.items()}
        dtypes = {key: np.result_type(np.float32, rows) for key, rows in parts.items()}
        form = cls(shapes, dtypes, slice(None), {}, may_drift)
        if is_stacked:
            rows = form._rows(parts)
            form = replace(form, columns=(rows != rows[0]).any(axis=0))
        form.known.update(zip(map(bytes, form._rows(parts)), numbers.tolist(), strict=True))
        return form

    def batch_shape(self, parts: dict[Any, Array]) -> tuple[int, ...] | None:
        """`()` for one observation, `(n,)` for a batch, and None for another form."""
        if parts.keys() != self.shapes.keys():
            return None
        for leading in ((), next(iter(parts.values())).shape[:1]):
            if all(parts[key].shape == (*leading, *shape) for key, shape in self.shapes.items()):
                return leading
        return None

    def read(self, parts: dict[Any, Array]) -> Ints:
        return np.array([self.known.get(row.tobytes(), UNSEEN) for row in self._rows(parts)])

    def nearest(self, parts: dict[Any, Array]) -> Ints:
        """The known observation that each is much nearer to than to any other, if there is one."""
        rows, numbers = self._rows(parts), np.array([*self.known.values()])
        if len(numbers) == 1:
            return numbers.repeat(len(rows))
        distances, found = self._tree.query(rows, k=2)
        return np.where(distances[:, 0] < MAX_DRIFT * distances[:, 1], numbers[found[:, 0]], UNSEEN)

    @cached_property
    def _tree(self) -> KDTree:
        numbers = np.frombuffer(b"".join(self.known), np.result_type(*self.dtypes.values()))
        return KDTree(numbers.reshape(len(self.known), -1))

    def _rows(self, parts: dict[Any, Array]) -> Array:
        flat = [
            parts[key].reshape(-1, prod(shape)).astype(self.dtypes[key])
            for key, shape in self.shapes.items()
        ]
        # As bytes, -0.0 differs from 0.0 until 0 is added.
        return np.ascontiguousarray(np.hstack(flat)[:, self.columns] + 0)


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a machine reads: an observation together with the action mask, if there is one."""

    forms: list[Form]
    observations: Ints
    """For each input, the number of its observation."""
    by_mask: dict[tuple[int, bytes], int]
    usual: Ints
    """For each observation, its most common input. The last entry is for an unseen one."""

    @classmethod
    def of(cls, forms: list[Form], observations: Ints, masks: Bools) -> tuple[Self, Ints]:
        """From the steps' numbered observations and their masks. Also returns the steps' inputs."""
        inputs = observations
        if masks.size:
            pairs = np.column_stack([observations, distinct(masks)[1]])
            inputs = np.unique(pairs, axis=0, return_inverse=True)[1]
        _, firsts, counts = np.unique(inputs, return_index=True, return_counts=True)
        usual = np.full(observations.max() + 2, UNSEEN)
        for number in np.argsort(counts, kind="stable"):
            usual[observations[firsts[number]]] = number
        by_mask = {(int(observations[s]), masks[s].tobytes()): n for n, s in enumerate(firsts)}
        return cls(forms, observations[firsts], by_mask, usual), inputs

    def read(self, observation: Any, n_expected: int | None = None) -> Ints:
        """The number of each observation of a batch, or of a single one with the shape `()`."""
        parts = parts_of(observation)
        fits = [(f, shape) for f in self.forms if (shape := f.batch_shape(parts)) is not None]
        fits = [(form, shape) for form, shape in fits if n_expected in (None, prod(shape))]
        if not fits:
            each = "" if n_expected is None else f" for each of {n_expected} environments"
            raise ValueError(
                f"The machine reads an observation of shape {_shapes(self.forms[0].shapes)}{each}, "
                f"got {_shapes({key: part.shape for key, part in parts.items()})}."
            )
        shape = fits[0][1]
        readings = [(form.read(parts), form) for form, other in fits if other == shape]
        # The form that knows most of them, lest a chance match in another mislead.
        numbers, form = max(readings, key=lambda reading: np.sum(reading[0] != UNSEEN))
        if form.may_drift and (numbers == UNSEEN).any():
            numbers = form.nearest(parts)
        return numbers.reshape(shape)

    def number(self, observations: Ints, masks: Bools | None) -> Ints:
        """A new mask, or none, counts as the observation's usual one."""
        usual = self.usual[observations]
        if masks is None or not masks.size:
            return usual
        steps = zip(observations.tolist(), masks, usual.tolist(), strict=True)
        return np.array([self.by_mask.get((o, m.tobytes()), default) for o, m, default in steps])


@dataclass(frozen=True, eq=False)
class Symbols:
    """The distinct observations or actions, with the indices that a table knows them by."""

    values: list[Any]
    indices: Ints
    """Counted from a `Discrete` space's start, or the place of a one-hot's 1, or else in turn."""
    n_indices: int
    labels: list[str]

    @classmethod
    def of(cls, batch: Any, space: spaces.Space[Any] | None) -> Self:
        parts = parts_of(batch)
        rows = next(iter(parts.values()))
        values = split(batch, list(range(len(rows))))
        if isinstance(space, spaces.Discrete) and all(map(space.contains, rows.ravel().tolist())):
            labels = [str(value) for value in rows.ravel()]
            return cls(values, rows.ravel() - space.start, int(space.n), labels)
        is_vector = None in parts and rows.ndim == 2 and isinstance(space, spaces.Box)
        if is_vector and np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            indices = rows.argmax(axis=1)
            return cls(values, indices, rows.shape[1], [str(index) for index in indices])
        is_short = sum(part[0].size for part in parts.values()) <= MAX_NUMBERS_WRITTEN
        labels = [_written(value) if is_short else f"#{n}" for n, value in enumerate(values)]
        return cls(values, np.arange(len(rows)), len(rows), labels)

    def named(self, names: Names) -> list[str]:
        """The labels, with the user's in place of those that `names` has an index for."""
        if names is None:
            return self.labels
        given = dict(names if isinstance(names, Mapping) else enumerate(names))
        return [str(given.get(i, own)) for i, own in zip(self.indices, self.labels, strict=True)]


def _written(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + " ".join(f"{key}={_written(part)}" for key, part in value.items()) + "}"
    if isinstance(value, tuple) or np.size(value) > 1:
        return "(" + " ".join(map(_written, value)) + ")"
    number = np.asarray(value).item()
    return f"{number:g}" if isinstance(number, float) else str(int(number))


def _shapes(shapes: dict[Any, tuple[int, ...]]) -> Any:
    return shapes.get(None, shapes)
