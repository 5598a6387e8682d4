"""Turns the value of --model into a loaded model. Start at checkpoints.py."""
