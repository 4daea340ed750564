"""From bounds to the global optimum."""
