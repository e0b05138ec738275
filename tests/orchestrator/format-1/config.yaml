format: 1
preset: quick
name: colours
tracking_uri: sqlite:////data/mlflow.db
seed: 0
time_budget: null
data:
  train: /data/colours
  val: null
  test: null
  label_column: null
  trusted_label_column: null
  image_column: null
  image_root: null
  holdout_share: 0.1
  images_per_class: null
  image_size: null
  max_image_size: 32
  max_skipped_share: 0.05
  max_classes: 5000
  ray_from: 100000
  cache: null
backbone:
  name: small_cnn
  pretrained: false
  weights: null
  frozen: false
  mean: null
  std: null
augmentation:
  shift: 0.04
  flip: true
training:
  batch_size: 128
  momentum: 0.9
  weight_decay: 0.0005
  min_steps_per_epoch: 10
  max_steps_per_epoch: 100
speed:
  capture: true
  compile: auto
  mixed_precision: true
baseline:
  learning_rate: 0.1
stage_one:
  trials: 2
  epochs: 40
  subset: null
  schedule:
    kind: cosine
    warmup: 0.1
    final: 0.0
    milestones:
    - 0.5
    - 0.75
    factor: 0.1
  early_stopping:
    enabled: true
    grace: 0.5
    reduction_factor: 2.0
  space:
    compression:
    - nested
    - dropout
    - none
    sigma:
      low: 15.0
      high: 250.0
      log: true
    p:
      low: 0.1
      high: 0.6
      log: false
    t1:
      low: 0.1
      high: 1.0
      log: false
    t2:
      low: 1.0
      high: 1.5
      log: false
    mixup_alpha:
    - 0.0
    - 0.4
    - 1.0
    learning_rate:
      low: 0.03
      high: 0.4
      log: true
stage_two:
  trials: 1
  epochs: 8
  schedule:
    kind: cosine
    warmup: 0.0
    final: 0.0
    milestones:
    - 0.5
    - 0.75
    factor: 0.1
  early_stopping:
    enabled: false
    grace: 0.5
    reduction_factor: 2.0
  pair_from_top: 3
  space:
    forget_rate:
      low: 0.0
      high: 0.7
      log: false
    learning_rate:
      low: 0.0005
      high: 0.015
      log: true
ensemble:
  max_members: 6
resources:
  runner: auto
  workers_per_trial: 1
  cpus_per_worker: null
  gpus_per_worker: null
  accelerator_type: null
  max_gpus: null
  max_concurrent_trials: null
  autoscaling: null
  max_wait_minutes: 60.0
