"""Analyses that run the model again to learn what its answers depend on. Start at task.py."""
