"""Finding damage, keeping queries from it, and mending what can be mended."""
