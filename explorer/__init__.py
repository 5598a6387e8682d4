"""The explorer, the report and `show`: the server, the panels that supply data, and the JavaScript that draws it."""
