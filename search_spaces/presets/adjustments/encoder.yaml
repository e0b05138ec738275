# Fine-tuning a Hugging Face encoder. At the head's learning rate, a transformer forgets all in a few steps.
training: {backbone_rate: 0.01}
