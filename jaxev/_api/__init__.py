"""One verb a file, with its result."""
