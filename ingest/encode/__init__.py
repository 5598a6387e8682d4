"""The third stage: a record to the model's tokens, aligned with its words. Start at encoding.py."""
