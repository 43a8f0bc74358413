"""Observation models: the law of what is seen at a step, given the parameters at that step."""
