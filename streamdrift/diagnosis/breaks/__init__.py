"""The sentence for each signal of a break, and the records that show it."""
