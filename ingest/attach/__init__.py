"""`attnwh annotate`: attaching spans or word alignments to a finished run."""
