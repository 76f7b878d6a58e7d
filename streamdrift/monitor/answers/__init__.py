"""The answers that a monitor is given: how they are read, which of them stand, and what they do."""
