"""Encoding what follows a text: an answer and its foil, or an output that a model wrote."""
