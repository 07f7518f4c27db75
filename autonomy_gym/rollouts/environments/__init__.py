"""Where a frozen agent plays: copies, factories and borrowed environments."""
