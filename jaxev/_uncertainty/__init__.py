"""Error bars, predictions and the status of an optimum."""
