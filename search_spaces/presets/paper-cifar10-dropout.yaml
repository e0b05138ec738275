extends: paper-cifar10.yaml
stage_one:
  space: {compression: dropout}
