"""From a corpus and a model to a published run."""
