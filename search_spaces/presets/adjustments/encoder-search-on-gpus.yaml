# Over encoder-search.yaml: the same search, with larger encoders and images. A batch that does not fit the
# GPU's memory is halved until it does.
training: {batch_size: 64, min_steps_per_epoch: 25, max_steps_per_epoch: 400}
stage_one:
  trials: 12
  epochs: 6
  further_epochs: 18
  finalists: 4
  space:
    encoder:
      - &dinov2 {name: facebook/dinov2-small, revision: ed25f3a31f01632728cabb09d1542f84ab7b0056, pretrained: true, frozen: false, image_size: 224}
      - &resnet {name: timm/resnet50.a1_in1k, revision: 767268603ca0cb0bfe326fa87277f19c419566ef, pretrained: true, frozen: false, image_size: 224}
      - {<<: *dinov2, name: facebook/dinov2-base, revision: f9e44c814b77203eaa57a6bdbbd535f21ede1415}
      - {<<: *resnet, image_size: 128}
    trainable: [adapters, all, last_blocks]
    learning_rate: {low: 0.0005, high: 0.002, log: true}
stage_two: {trials: 4, epochs: 3}
audit: {epochs: 12}
relabel: {epochs: 24, learning_rate: 0.001}
