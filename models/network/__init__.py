"""A transformers model as attnwh runs it. Start at network.py."""
