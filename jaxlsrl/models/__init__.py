"""Moments, and the models that are views of them."""
