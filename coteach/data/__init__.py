"""Reading users' images, and decoding them once into prepared data."""
