"""The kinds of input, one per module. Each turns what was measured into rows of likelihoods."""
