"""Transitions and a sensor in the one form that the compiled open-loop code reads."""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from autonomy_gym._utils.checks import check_choice, check_distributions
from autonomy_gym._utils.types import Array, Floats, Ints, MatrixLike
from autonomy_gym.envs.model import TabularModel

# How the end state is seen: as it is, as "observation", or by a matrix of P(observation | state).
Sensor: TypeAlias = str | MatrixLike | None


class World(NamedTuple):
    """One CSR matrix: the rows `state * n_actions + action`, then the sensor's row of each state.

    `width` is the number of its columns, which are states or observations.
    """

    n_states: int
    n_actions: int
    width: int
    has_sensor: bool
    offsets: Ints
    columns: Ints
    probabilities: Floats

    @classmethod
    def of(cls, model: TabularModel, sensor: Sensor = None) -> "World":
        blocks = [model.transitions()]
        if sensor is not None:
            blocks.append(_sensor_matrix(model, sensor))
        width = max(block.shape[1] for block in blocks)
        for block in blocks:
            block.resize((block.shape[0], width))
        rows = sparse.vstack(blocks, format="csr")
        # Rows may be off by single-precision rounding, which is far more than the certified gap.
        sums = np.repeat(rows.sum(axis=1), np.diff(rows.indptr))
        return cls(
            model.n_states,
            model.n_actions,
            width,
            sensor is not None,
            rows.indptr.astype(np.int64),
            rows.indices.astype(np.int64),
            rows.data / sums,
        )

    @property
    def matrix(self) -> sparse.csr_array:
        entries = self.probabilities, self.columns, self.offsets
        return sparse.csr_array(entries, shape=(len(self.offsets) - 1, self.width))


def digest(arrays: Iterable[Array | int]) -> bytes:
    """A short key under which to remember what was computed from a `World` or its stages."""
    return hashlib.sha256(b"".join(np.asarray(array).tobytes() for array in arrays)).digest()


def _sensor_matrix(model: TabularModel, sensor: Any) -> sparse.csr_array:
    if isinstance(sensor, str):
        check_choice("sensor", sensor, ["observation"])
        sensor = model.observations
    if np.ndim(sensor) != 2 or np.shape(sensor)[0] != model.n_states:
        raise ValueError(
            f'sensor must be "observation", or a matrix of P(observation | state) with '
            f"{model.n_states} rows, got shape {np.shape(sensor)}."
        )
    matrix = sparse.csr_array(sensor, dtype=float, copy=True)
    check_distributions("sensor", matrix)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix
