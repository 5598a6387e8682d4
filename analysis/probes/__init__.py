"""Probes: what the heads and the hidden states know of syntax, coreference and answers."""
