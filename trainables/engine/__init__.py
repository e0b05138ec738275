"""The one training loop, with its batches, optimiser, captured step and several workers."""
