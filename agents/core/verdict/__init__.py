"""Confidence bounds and sequences, and the results that rest on them."""
