"""Event time, and the mergeable sums that are kept of each hop of the stream."""
