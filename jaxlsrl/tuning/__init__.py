"""Sweeps, off-policy evaluation, automatic selection and feature learning."""
