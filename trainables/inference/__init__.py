"""Using trained networks: prediction, beliefs, diagnosis and export, and the jobs that do those."""
