"""Rates and proportions that differ between units: `gamma_poisson` and `beta_binomial`."""
