"""The panels about heads: a metric over all of them, and the card of one."""
