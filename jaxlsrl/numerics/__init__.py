"""Linear algebra and JAX transforms, with no knowledge of reinforcement learning."""
