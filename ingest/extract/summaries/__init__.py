"""The summaries that an ingest computes from the unrounded weights, and their baselines."""
