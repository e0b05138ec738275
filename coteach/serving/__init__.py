"""Using registered models after a run: packaging, loading, predicting and exporting."""
