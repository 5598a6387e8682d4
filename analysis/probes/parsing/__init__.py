"""Parsing probes (thesis 5.4, survey 3.2.2): how much syntax the heads hold together."""
