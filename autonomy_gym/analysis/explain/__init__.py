"""The front door: every analysis on one rollout, and the answer in words."""
