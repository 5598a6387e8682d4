"""Letting a model write text, for `--generate`. Start at generate.py."""
