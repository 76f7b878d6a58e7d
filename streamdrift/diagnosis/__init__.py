"""The slow path: what changed, in words, which records look most foreign, and whether it hurts the model."""
