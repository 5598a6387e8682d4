"""Figures, the report, and one sequence drawn."""
