"""Ingesting: running a model over a corpus, and publishing its attention as a run."""
