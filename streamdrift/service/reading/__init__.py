"""From a location to batches: selected, put in order, paced and joined to their labels."""
