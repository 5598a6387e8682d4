"""The last stage: attention to rows of the tables, and the model's output to predictions. Start at extractor.py."""
