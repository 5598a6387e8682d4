"""Fitting heads to a target (`fit.py`), and scoring new inputs with the result (`scoring.py`)."""
