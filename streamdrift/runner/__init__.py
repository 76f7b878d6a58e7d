"""The loops that carry batches from a source through a monitor to its sinks. The clock and the threads live here."""
