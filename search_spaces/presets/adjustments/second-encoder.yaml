# The default encoder on a CPU. Heads on its frozen features would see no more than the teacher does, so the
# sweeps fine-tune a small convolutional encoder on the teacher's labels instead.
teacher: {withheld_share: 0.15}
training: {optimiser: adamw, batch_size: 32, weight_decay: 0.05, max_steps_per_epoch: 80}
augmentation: {shift: 0.08, zoom: 0.15, turn: 10, follow_data: true}
baseline: {learning_rate: 0.002}
stage_one:
  trials: 2
  epochs: 10
  schedule: {warmup: 0.2}
  # So few trusted images cannot rank trials that are half done.
  early_stopping: {enabled: false}
  space:
    encoder:
      - {name: timm/resnet18.a1_in1k, revision: 491b427b45c94c7fb0e78b5474cc919aff584bbf, pretrained: true, frozen: false, image_size: 64}
    learning_rate: {low: 0.001, high: 0.002, log: true}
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
relabel: {epochs: 5, learning_rate: 0.001, mixup_alpha: 0}
ensemble: {max_members: 5, refit_epochs: 3}
