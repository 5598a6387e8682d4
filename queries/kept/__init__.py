"""Kept views: a cache of the slow standard views' rows, stored with a large run.

In a catalog, such a view reads the kept rows of the runs that have them, and computes the rows of the other runs.
Rows are kept with a digest of the SQL that made them, so a release that corrects a formula never shows old figures.
"""
