"""`report.html` and `optuna.db`, which are built from a finished run's folder alone.

What needs the images or the networks is measured during the run, and kept as `Evidence`.
"""
