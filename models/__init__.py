"""Everything that runs a model, for ingest and analyses alike: loading, the tap, edits, scoring and generation.

Start at model.py.
"""
