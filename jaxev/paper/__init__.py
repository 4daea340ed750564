"""The numerical examples of Martino & Llorente, "A note on the area under the likelihood and the fake evidence"."""
