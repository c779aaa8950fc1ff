"""VPG on a finite task, with a table of action probabilities."""
