"""Question-answering sets: a question, its context and its answer."""
