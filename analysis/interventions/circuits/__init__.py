"""`attnwh circuit`: which components feed which, and whether the strongest connections are enough."""
