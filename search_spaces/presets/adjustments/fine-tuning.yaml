# A pretrained backbone that is not frozen. The usual rates would erase what it knows, and it takes
# larger images. The ranges hold the paper's Clothing1M rates: 0.02 in stage one, 5e-5 in stage two.
training: {batch_size: 64}
baseline: {learning_rate: 0.01}
relabel: {learning_rate: 0.01}
stage_one:
  space:
    learning_rate: {low: 0.002, high: 0.02, log: true}
stage_two:
  space:
    learning_rate: {low: 0.00005, high: 0.001, log: true}
