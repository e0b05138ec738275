extends: paper-clothing1m.yaml
stage_one:
  space: {compression: dropout}
