"""The SQL console: running its queries, keeping its drafts, and the schema beside it."""
