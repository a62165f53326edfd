"""The functions that return models with latents."""
