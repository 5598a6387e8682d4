"""The tap: the one place where attnwh reads or edits a model's attention. It has no code for any one model family.

passes.py defines what can be read and edited during a forward pass. There are two implementations. interface.py serves
the models that use transformers' attention interface, and computes the weights a block of rows at a time. fallback.py
serves all other models, and works on full matrices.
"""
