"""The training steps, each of which turns a batch into a loss: supervised, and Co-teaching."""
