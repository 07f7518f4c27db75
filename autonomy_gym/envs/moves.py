"""The five actions of every grid world."""

import numpy as np

LEFT, RIGHT, UP, DOWN, STAY = range(5)
# The change of (row, column), by action.
MOVES = np.array([(0, -1), (0, 1), (-1, 0), (1, 0), (0, 0)])
