"""Using registered models after a run: loading, predicting, listing, promoting and exporting."""
