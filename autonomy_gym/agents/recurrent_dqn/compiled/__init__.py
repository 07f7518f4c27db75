"""Acting and updating in Numba kernels. `route.CompiledRoute` is the only way in."""
