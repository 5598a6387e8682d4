"""Heads compared: with each other, across inputs, and between two runs."""
