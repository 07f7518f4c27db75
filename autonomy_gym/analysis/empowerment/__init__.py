"""How many options does the agent have, and how many does it use?"""
