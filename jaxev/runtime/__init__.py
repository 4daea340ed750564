"""Precision, compiled code, chunks, threads and progress. Knows no statistics."""
