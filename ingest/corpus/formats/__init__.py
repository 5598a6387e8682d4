"""The corpus formats, a module each. The files in this folder itself are what the formats share."""
