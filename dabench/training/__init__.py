"""Backbones, the one training loop, graph capture and checkpoints."""
