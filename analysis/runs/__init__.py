"""Reading a stored run, for the analyses: its weights, its words, and its model with its exact input."""
