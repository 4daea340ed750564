"""Carry a batch of data sets through the stages of a fit."""
