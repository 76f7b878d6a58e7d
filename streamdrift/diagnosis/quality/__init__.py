"""How good the model is: measured where labels have come, and estimated where they have not."""
