"""What does the memory hold at each step, when does it lose it, and does the agent use it?"""
