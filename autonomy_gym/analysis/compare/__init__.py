"""Which of several kinds of agent differ, and in what?"""
