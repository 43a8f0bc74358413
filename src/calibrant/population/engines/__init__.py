"""The engines that turn a population model into draws. Each is a module with the two functions of ``base.Engine``."""
