"""Flax NNX networks, their checkpoints, and the one loop that trains them."""
