"""Windows against the fixed reference: which signals are in alarm at each look."""
