extends: paper-cifar10.yaml
stage_one:
  space: {sigma: 100, p: 0.3}
