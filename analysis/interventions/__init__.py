"""Analyses that run the model again to learn what its loss depends on."""
