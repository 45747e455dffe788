"""Whole jobs: each plans tasks, runs them and commits the result."""
