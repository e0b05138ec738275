# What the compression paper's recipes share: two networks with one setting and cross-entropy, and then
# Co-teaching. None of our additions. "Ours" marks what the paper leaves open.
training: {momentum: 0.9}
baseline: {trials: 1, linear: false}
data: {fit: crop}
inspection: {copies: false, outliers: false}
teacher: {enabled: false}
stage_one:
  trials: 2
  warmup_steps: 6000
  follow_data: false
  warm_up_t1: false
  schedule: {kind: step, warmup: 0}
  early_stopping: {enabled: false}
  space: {compression: nested, t1: 1, t2: 1, mixup_alpha: 1}  # Mixup's α is ours.
stage_two:
  trials: 1
  pair_from_top: 2
  selection: overall
  centre_on_noise: false
  give_up: false
relabel: {rounds: 0}
audit: {folds: 0}
ensemble: {max_members: 2, calibration: temperature, flip: false, average_ties: false, refit_epochs: 0}
