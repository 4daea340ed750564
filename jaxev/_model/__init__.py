"""What a model is, and what it becomes once it has met the data."""
