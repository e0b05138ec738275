# The backbone has torchvision's original ImageNet weights.
extends: parts/paper.yaml
data: {image_size: 224, images_per_class: 18500}
backbone: {name: timm/resnet50.tv_in1k, pretrained: true}
training: {batch_size: 96, weight_decay: 0.0005}
baseline: {learning_rate: 0.02}
stage_one:
  epochs: 30
  schedule: {milestones: [0.333333], factor: 0.1}
  space: {sigma: 250, p: 0.5, learning_rate: 0.02}
stage_two:
  epochs: 10
  schedule: {kind: cosine, final: 0.2}
  space: {forget_rate: 0.5, learning_rate: 0.00005}
