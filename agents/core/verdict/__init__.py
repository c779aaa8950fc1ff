"""Confidence bounds and sequences, their premises, and the results that rest on them."""
