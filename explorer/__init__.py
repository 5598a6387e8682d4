"""The explorer, the report and `show`: their server, their panels of data, and the JavaScript that draws them."""
