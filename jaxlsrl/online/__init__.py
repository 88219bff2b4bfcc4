"""Agents that learn while they act."""
