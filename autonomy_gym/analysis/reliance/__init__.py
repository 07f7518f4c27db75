"""Does the agent use its memory? Interventions on it give the answer."""
