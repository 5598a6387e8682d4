"""`attnwh annotate`: attaching spans, columns or word alignments to a finished run."""
