"""The SQL views and macros, and the catalog that holds them."""
