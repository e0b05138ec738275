# Fine-tuning a Hugging Face encoder. With SGD at 1e-4, DINOv2 forgets all that it knows in a few steps.
training: {backbone_rate: 0.005}
baseline: {learning_rate: 0.003}
relabel: {learning_rate: 0.003}
stage_one:
  space:
    learning_rate: {low: 0.0007, high: 0.003, log: true}
stage_two:
  space:
    learning_rate: {low: 0.0001, high: 0.001, log: true}
