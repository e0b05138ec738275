# From this folder, with your own data:
#   coteach run search.yaml --train DATA
#   ray job submit --working-dir . -- python -m orchestrator.pipeline search.yaml --train DATA
preset: quick
stage_one:
  space:
    loss.function: parts:generalised_cross_entropy
    loss.params.q: {low: 0.2, high: 0.9}
    encoder:
      - {name: "parts:narrow_network", image_size: 32}
      - {name: small_cnn, image_size: 24}
    training.weight_decay: {low: 1.0e-5, high: 1.0e-3, log: true}
