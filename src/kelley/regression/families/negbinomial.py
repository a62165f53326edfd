"""Another name for `"poisson"`, which estimates overdispersion too."""

from kelley.regression.families.poisson import NegativeBinomial

FAMILY = NegativeBinomial()
