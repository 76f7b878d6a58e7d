"""Whether a shift hurts the model: estimates without labels, measurements with them, and a verdict."""
