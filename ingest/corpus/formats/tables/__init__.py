"""Formats whose rows have named fields. Each gives its rows to fields.py."""
