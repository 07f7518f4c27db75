"""Calibration of the estimator, and checks of the solvers."""
