"""Linear predictors, outcome families and priors, shared by every builder."""
