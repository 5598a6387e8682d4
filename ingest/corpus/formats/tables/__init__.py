"""Formats whose rows have named fields. fields.py turns their rows into records."""
