"""Joining or starting Ray, and fitting trials to what the cluster has."""
