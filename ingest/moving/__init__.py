"""`copy` and `rename`. A run's name and ids also stand in the results that depend on it, and those must follow."""
