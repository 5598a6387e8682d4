"""A model seen as blocks that add into one residual stream. It has no code for any one model family.

blocks.py finds the blocks from the autograd graph of one pass, and routes.py finds how each head reads the stream.
stream.py names the senders and receivers. passes.py and connections.py run the model with connections cut, or measure
their slopes, and checking.py tests them on each model. logit_terms.py splits a logit among the senders.
"""
