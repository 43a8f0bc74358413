"""Statistics of one run, and the findings that they lead to."""
