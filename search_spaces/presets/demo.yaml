# For the built-in digits, which are few and small.
data: {max_image_size: 32}
backbone: small_cnn
augmentation: {shift: 0.04}
training: {batch_size: 128, max_steps_per_epoch: 100}
stage_one:
  trials: 6
  epochs: 20
stage_two:
  trials: 4
  epochs: 4
relabel: {rounds: 1, trials: 2, epochs: 30}
audit: {folds: 4, epochs: 15}
