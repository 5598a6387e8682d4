"""Formats that come with their own linguistic annotations."""
