"""The corpus formats, one module each. The modules directly in this folder are shared by the formats."""
