"""The effects that the two papers report, measured with the product's own components."""
