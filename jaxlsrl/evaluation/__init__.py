"""The value of a fixed policy: LSTD, TD and off-policy estimates."""
