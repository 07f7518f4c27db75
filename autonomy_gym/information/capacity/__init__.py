"""Channel capacity, and the largest entropy of a channel's output."""
