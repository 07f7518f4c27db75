"""Stable-Baselines3 callbacks: when to measure and how to log."""
