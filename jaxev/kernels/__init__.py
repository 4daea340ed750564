"""Pure algebra on a whitened linear problem. Matrices hold one column of Φ in each row."""
