"""Analyses that compare heads: with each other, across inputs, and between two runs."""
