"""Finding damaged runs, keeping queries from reading them, and repairing what can be repaired."""
