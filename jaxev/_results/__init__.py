"""The result of a fit, and what it can report."""
