"""What a model's output head says of a sequence, and how that is scored."""
