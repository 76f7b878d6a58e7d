"""Records become panes: summaries of one hop of the stream that add up to windows, in any order."""
