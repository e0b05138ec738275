"""Using a run's trained networks: beliefs, diagnosis, and the jobs that executors are given."""
