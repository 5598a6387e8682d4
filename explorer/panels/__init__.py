"""The data that pages show, as JSON. The report and `show` embed it, and the explorer requests one panel at a time."""
