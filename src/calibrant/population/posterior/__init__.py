"""The posterior of a population model as a differentiable function of one vector, for gradient-based engines.

``charts`` turn coordinates into bin masses, ``density`` takes those to the likelihood and back, ``compression``
makes a cheap stand-in for a large table, and ``space`` puts them together for a model.
"""
