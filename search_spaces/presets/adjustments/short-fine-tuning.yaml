# The same, with no preset named. A pretrained encoder needs far fewer epochs than a new network, and each
# costs far more.
stage_one: {trials: 6, epochs: 10}
stage_two: {trials: 4, epochs: 3}
relabel: {rounds: 1, epochs: 10}
ensemble: {max_members: 4, refit_epochs: 2}
