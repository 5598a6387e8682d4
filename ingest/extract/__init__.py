"""The last stage of an ingest: turns attention into table rows, and the model's output into predictions.

Start at extractor.py. These terms are used throughout:

- A *position* is a word or a special token, and `idx` is its number. Weights are stored between positions.
- A *source* is a position whose row of weights is kept. By default every position is a source.
- A *tile* is a rectangle of word-level weights that is small enough to compute at once.
"""
