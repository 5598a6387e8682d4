"""Sequences that have patches of a picture, or frames of a sound, among their positions."""
