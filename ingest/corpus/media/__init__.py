"""The pictures and sounds of a corpus: finding them in its rows, checking them, and reading their regions and words."""
