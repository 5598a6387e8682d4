"""Keeping what a warehouse holds from reaching other files, since it may come from someone else.

There are two defences. `audit` reads a catalog's SQL before any of it runs, which protects a user's own queries too.
`confinement` has DuckDB itself refuse every other file to the connections that run attnwh's own statements.
"""
