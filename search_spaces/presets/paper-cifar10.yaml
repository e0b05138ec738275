# The labels are clean until `noise` is injected. Holding out a clean tenth is ours, as in the authors' code.
extends: parts/paper.yaml
data: {image_size: 32, holdout_share: 0.1, trust_holdout: true}
backbone: preact_resnet18
augmentation: {shift: 0.125, flip: true}
training: {batch_size: 128, weight_decay: 0.0001}
baseline: {learning_rate: 0.1}
stage_one:
  epochs: 200
  schedule: {milestones: [0.5, 0.75], factor: 0.1}
  space: {sigma: 50, p: 0.5, learning_rate: 0.1}
stage_two:
  trials: 6  # The paper tunes λ. How widely is ours.
  epochs: 100
  schedule: {kind: step, milestones: [0.5], factor: 0.1}
  space: {forget_rate: {low: 0, high: 0.9}, learning_rate: 0.001}
