"""The tap: the one place where attnwh reads or edits a model's attention. It knows no family's module paths.

passes.py says what can be read and edited. interface.py does so for the models that use transformers' attention
interface, a block of rows at a time, and fallback.py for the others, on whole matrices.
"""
