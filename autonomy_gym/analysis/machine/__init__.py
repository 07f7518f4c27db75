"""A small finite-state machine that acts like an agent."""
