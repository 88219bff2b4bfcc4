"""The automatic fit and its report."""
