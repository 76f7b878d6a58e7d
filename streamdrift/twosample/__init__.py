"""Two-sample tests on samples held whole. Each returns evidence; comparing it with a level is the caller's step.

Every test assumes that the records are independent. Nothing here imports `scipy.stats`, which is slow to load.
"""
