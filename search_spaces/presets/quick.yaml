# Minutes on a laptop.
data: {max_image_size: 32}
backbone: small_cnn
augmentation: {shift: 0.04}
training: {batch_size: 128, max_steps_per_epoch: 100}
stage_one:
  trials: 6
  epochs: 15
stage_two:
  trials: 4
  epochs: 3
relabel: {rounds: 1, trials: 2, epochs: 30}
audit: {folds: 4, epochs: 10}
