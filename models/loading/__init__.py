"""From --model to a loaded model. Start at checkpoints.py."""
