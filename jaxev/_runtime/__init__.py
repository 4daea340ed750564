"""Compile kernels and run them over batches, cores and devices. It knows no statistics."""
