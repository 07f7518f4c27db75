"""BROJA's optimization: the largest H(T | X, Y) over tables with given (T, X) and (T, Y) margins.

After Bertschinger, Rauh, Olbrich, Jost and Ay (2014), "Quantifying unique information".
"""
