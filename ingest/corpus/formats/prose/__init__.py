"""Formats that hold running text."""
