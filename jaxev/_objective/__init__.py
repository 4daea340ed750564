"""The cost near one point: its value, gradient and curvature."""
