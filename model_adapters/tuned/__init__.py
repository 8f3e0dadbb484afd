"""Faster CPU forms of the stock modules. Each keeps the weights, names and results of the module it replaces."""
