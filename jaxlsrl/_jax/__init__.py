"""Pytrees, compilation, batching rules, and every choice that is made for a platform."""
