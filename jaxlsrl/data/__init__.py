"""Logged transitions, and the sources they come from."""
