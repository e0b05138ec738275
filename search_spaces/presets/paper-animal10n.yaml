# σ and p are the best of the paper's ablation. The batch size and the weight decay are ours.
extends: parts/paper.yaml
data: {image_size: 64}
backbone: vgg19_bn
augmentation: {shift: 0, flip: false}
training: {batch_size: 128, weight_decay: 0.0005}
baseline: {learning_rate: 0.1}
stage_one:
  epochs: 100
  schedule: {milestones: [0.5, 0.75], factor: 0.2}
  space: {sigma: 100, p: 0.1, mixup_alpha: 0, learning_rate: 0.1}
stage_two:
  epochs: 30
  schedule: {kind: step, milestones: [0.166666], factor: 0.2}
  space: {forget_rate: 0.2, learning_rate: 0.004}
