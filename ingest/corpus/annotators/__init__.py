"""Annotators, which split plain text into words and may add lemmas, tags and dependencies."""
