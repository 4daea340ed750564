"""Results in files and pickles. Both hold one state of plain data, whose schema is in docs/storage.md."""
