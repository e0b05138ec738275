"""Running a step's trials with Ray Tune, Optuna and ASHA, and keeping their ledger."""
