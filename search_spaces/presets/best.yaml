# For GPUs and patience. A --time-budget shortens this plan, or lengthens its last relabel round.
data: {max_image_size: 64}
backbone: preact_resnet18
augmentation: {shift: 0.125}
training: {batch_size: 512}
baseline: {learning_rate: 0.2}
stage_one:
  trials: 64
  epochs: 100
stage_two:
  trials: 16
  epochs: 15
  pair_from_top: 4
relabel:
  rounds: 10
  persist: true
  trials: 4
  epochs: 300
  learning_rate: 0.2
  distortion: {cutout: 0.4, jitter: 0.3}
ensemble: {max_members: 12}
audit: {folds: 8, epochs: 60}
