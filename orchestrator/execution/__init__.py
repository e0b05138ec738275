"""Where and when a run's work is done: the executors, the time budget and the preflight."""
