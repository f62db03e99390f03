"""Learners that follow a gradient. They know a `Problem`, and nothing of what it stands for."""
