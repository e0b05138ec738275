# Proves that a set-up works. The work is fixed and small whatever the data, and the model is poor.
data: {max_image_size: 32}
backbone: small_cnn
augmentation: {shift: 0.04}
training: {batch_size: 64, max_steps_per_epoch: 25}
baseline: {trials: 1}
teacher: {folds: 2}
stage_one:
  trials: 3
  epochs: 3
  early_stopping: {enabled: false}
stage_two:
  trials: 2
  epochs: 1
relabel: {rounds: 1, trials: 1, epochs: 2}
ensemble: {max_members: 2, refit_epochs: 0}
audit: {folds: 0}
