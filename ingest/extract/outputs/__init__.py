"""What a model's output head predicts for each sequence, and whether that is right."""
