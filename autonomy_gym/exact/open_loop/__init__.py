"""What sequences of actions can do: empowerment and causal path entropy."""
