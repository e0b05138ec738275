extends: paper-cifar100.yaml
stage_one:
  space: {compression: dropout}
