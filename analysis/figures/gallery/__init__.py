"""Every figure, declared as a query and a way to draw its rows. Start at sections.py."""
