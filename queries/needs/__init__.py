"""What relations need of a run, and what a user is told about a run that does not have it."""
