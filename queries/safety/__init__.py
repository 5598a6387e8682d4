"""Stopping the SQL in a warehouse from reaching other files, since the warehouse may come from someone else.

There are two defences. `audit` reads a catalog's SQL before any of it runs, which protects a user's own queries too.
`confinement` makes DuckDB itself refuse all other files to the connections that run attnwh's own statements.
"""
