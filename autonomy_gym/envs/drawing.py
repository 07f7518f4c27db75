"""Pictures made of square tiles, for `rgb_array` rendering."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from autonomy_gym._utils.types import Array

Color = tuple[int, int, int]

FLOOR: Color = (238, 238, 238)
WALL: Color = (70, 74, 82)
AGENT: Color = (20, 20, 20)
# The Okabe-Ito palette, which stays distinct under color blindness.
BLUE: Color = (86, 180, 233)
ORANGE: Color = (230, 159, 0)
GREEN: Color = (0, 158, 115)
PINK: Color = (204, 121, 167)
SYMBOL_COLORS: list[Color] = [
    BLUE,
    ORANGE,
    GREEN,
    PINK,
    (240, 228, 66),
    (213, 94, 0),
    (0, 114, 178),
]

LARGEST_TILE, SMALLEST_TILE, PICTURE_WIDTH = 48, 4, 640


def draw_tiles(colors: ArrayLike, discs: Iterable[tuple[int, int, Color]] = ()) -> Array:
    """Draw `colors[row, column]` as tiles, with a disc on each `(row, column, color)`."""
    colors = np.asarray(colors, dtype=np.uint8)
    size = int(np.clip(PICTURE_WIDTH // max(colors.shape[:2]), SMALLEST_TILE, LARGEST_TILE))
    image = colors.repeat(size, axis=0).repeat(size, axis=1)
    image[::size] = image[:, ::size] = 255
    y, x = np.ogrid[:size, :size]
    disc = np.hypot(y - size / 2, x - size / 2) <= 0.3 * size
    for row, column, color in discs:
        image[row * size : (row + 1) * size, column * size : (column + 1) * size][disc] = color
    return image
