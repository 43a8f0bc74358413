"""The draws of one run, from any sampler's files or objects."""
