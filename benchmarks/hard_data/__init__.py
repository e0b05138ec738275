"""`coteach.audit` on data with rare classes, bursts or weak features."""
