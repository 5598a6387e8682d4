"""Keeping the rows of the slow standard views with a large run, so that asking for them is a look-up.

In a catalog, such a view gives the kept rows of the runs that have some, and computes those of the others. Rows are
kept with a digest of the SQL that made them, so a release that corrects a formula does not show the old figures.
"""
