"""What the pages show, as JSON. The report and `show` embed it, and the explorer asks for it a panel at a time."""
