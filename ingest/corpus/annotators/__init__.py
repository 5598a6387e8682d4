"""Annotators, which split plain text into words and say what they know of each."""
