"""The networks: backbones, compression, losses, members and their checkpoints."""
