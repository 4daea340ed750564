"""Linear algebra and elementary functions, in the forms that XLA runs fastest."""
