"""Which sequences an intervention can use: the pairs that line up, and the tokens of a span."""
