"""How a latent was observed: `Items`, `Score` or your own `Measure`."""
