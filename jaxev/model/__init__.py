"""What a model is, and how parameters and data become a whitened linear problem."""
