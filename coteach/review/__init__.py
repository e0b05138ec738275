"""`coteach review`: a local page on which a person decides on images, and what they can take away."""
