"""What users call: check the input, run, and report."""
