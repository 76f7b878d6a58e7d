"""Whether a change hurts the model: the evidence of its period, and a verdict."""
