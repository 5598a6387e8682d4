"""The second stage: loading a model, reaching into its layers, and generating with it. Start at model.py."""
