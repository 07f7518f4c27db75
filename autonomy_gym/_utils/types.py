"""Types shared by the whole package."""

from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Bools: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]


class SparseArray(Protocol):
    """Any of SciPy's sparse arrays and matrices."""

    def tocoo(self) -> Any: ...


MatrixLike: TypeAlias = ArrayLike | SparseArray
