"""The steps of a run. `sequence.py` calls them in order."""
