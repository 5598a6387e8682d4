"""`attnwh export`."""
