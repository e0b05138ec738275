# For a GPU.
data: {max_image_size: 64}
backbone: preact_resnet18
augmentation: {shift: 0.125}
training: {batch_size: 512}
baseline: {learning_rate: 0.2}
stage_one:
  trials: 12
  epochs: 50
stage_two:
  trials: 6
  epochs: 10
relabel:
  rounds: 3
  trials: 2
  epochs: 100
  learning_rate: 0.2
  distortion: {cutout: 0.4, jitter: 0.3}
audit: {folds: 4, epochs: 30}
