"""Benchmarks. Each module's `run()` yields rows, timed beside their baseline in the same run."""
