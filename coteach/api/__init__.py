"""What the calls of `coteach` itself do: checking their arguments, and shaping their results."""
