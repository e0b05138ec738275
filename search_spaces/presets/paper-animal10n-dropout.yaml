extends: paper-animal10n.yaml
stage_one:
  space: {compression: dropout}
