"""The exact sampler behind every dynamic fit.

Given its hyperparameters and a label for each step (stay, jump, or which component), any model here is a linear
recursion driven by independent noise. Gaussian *sites* stand in for each step's likelihood, which makes the whole
posterior Gaussian and cheap to whiten. Three moves propose with that stand-in, and the true likelihood accepts or
rejects, so the sites affect the speed and never the answer. Paths that are level between jumps have two more
moves, which need no sites.
"""
