"""Latent variables seen through noisy measures: `mese`, `true_score` and `prepost`."""
