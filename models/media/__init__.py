"""Giving a model images and sound. Start at reader.py.

Nothing here knows a model family. Where each of a model's tokens lies in a picture or a sound is found by running the
model and its processor on made-up inputs.
"""
