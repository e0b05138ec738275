# The default for photographs. Heads on the teacher's frozen features would see no more than it does, so the
# sweeps fine-tune other encoders on its labels. These are small enough for a CPU.
teacher: {withheld_share: 0.15}
training: {optimiser: adamw, batch_size: 32, weight_decay: 0.05, backbone_rate: auto, max_steps_per_epoch: 50}
augmentation: {shift: 0.08, zoom: 0.15, turn: 10, follow_data: true}
baseline: {learning_rate: 0.002}
stage_one:
  trials: 6
  epochs: 3
  further_epochs: 9
  schedule: {warmup: 0.2}
  # Halfway through so short a schedule, the trials are not yet in their final order.
  early_stopping: {enabled: false}
  space:
    # The first trials take these lists' choices in turn.
    encoder:
      - &mobilenet {name: timm/mobilenetv3_large_100.ra_in1k, revision: 96f46a1c52932f27492dff66c72378eb99b443a7, pretrained: true, frozen: false, image_size: 96}
      - {name: timm/resnet18.a1_in1k, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf, pretrained: true, frozen: false, image_size: 64}
      - {<<: *mobilenet, image_size: 128}
      - {<<: *mobilenet, image_size: 64}
    trainable: [all, all, last_blocks, adapters]
    labels: [cleaned, agreed]
    augmentation: {zoom: [0.15, 0.15, 0.3]}
    learning_rate: {low: 0.001, high: 0.003, log: true}
    # The labels are cleaned already, and the trials are short. A tightly bounded loss, a strong mask or
    # Mixup would only slow their learning.
    compression: [dropout, none]
    p: {low: 0.05, high: 0.2}
    t1: {low: 0.9, high: 1}
    t2: {low: 1, high: 1.02}
    mixup_alpha: 0
stage_two:
  trials: 2
  epochs: 2
  space:
    learning_rate: {low: 0.00002, high: 0.0001, log: true}
audit: {folds: 4, epochs: 8}
relabel:
  rounds: 1
  epochs: 16
  min_share_per_epoch: 0.5
  learning_rate: 0.002
  mixup_alpha: 0
  distortion: {cutout: 0, jitter: 0}
ensemble: {max_members: 5, refit_epochs: 3}
