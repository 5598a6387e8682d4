"""Probes: how much the heads and the hidden states encode about syntax, coreference and answers."""
