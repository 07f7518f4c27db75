"""Playing a frozen agent, and recording it."""
