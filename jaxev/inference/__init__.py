"""Pure inference on one data set: the optimiser and its loop, global search, and error bars."""
