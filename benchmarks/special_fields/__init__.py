"""Whole runs, their search and their rivals, on images from special fields."""
