# The figures in tests/classical/test_plausible.py, from survey and mitools. From the root:
#
#   uv run python -c "from tests.classical.test_plausible import replicated
#   for name in ('timss', 'acs'): replicated(name)[0].to_csv(f'{name}.csv')"
#   Rscript tests/peer_scripts/replicates.R

suppressMessages({library(survey); library(mitools)})

pool <- function(scheme, formula, family) {
  pupils <- read.csv(paste0(scheme, ".csv"))
  fits <- lapply(1:5, function(draw) {
    pupils$math <- pupils[[paste0("pv", draw)]]
    design <- svrepdesign(
      data = pupils, weights = ~w, repweights = "rep[0-9]+", type = "other", rscales = 1,
      scale = c(timss = 1 / 2, acs = 4 / 80)[[scheme]], combined.weights = TRUE, mse = TRUE
    )
    if (scheme == "timss") {
      return(svyglm(as.formula(formula), design, family = family, epsilon = 1e-13))
    }
    # glm cannot take negative weights, so solve its equations directly.
    x <- model.matrix(as.formula(formula), pupils)
    y <- model.response(model.frame(as.formula(formula), pupils))
    withReplicates(design, function(w, data) {
      b <- numeric(ncol(x))
      for (step in 1:12) {
        mu <- family$linkinv(drop(x %*% b))
        b <- b + drop(solve(crossprod(x, x * w * family$variance(mu)), crossprod(x, w * (y - mu))))
      }
      b
    })
  })
  pooled <- MIcombine(lapply(fits, coef), lapply(fits, vcov))
  cat(scheme, formula, signif(c(coef(pooled), sqrt(diag(vcov(pooled)))), 8), "\n", sep = ";")
}

options(digits = 8)
pool("timss", "math ~ focal + y", gaussian())
pool("timss", "passed ~ math + focal", quasibinomial())
pool("timss", "count ~ math + focal", quasipoisson())
pool("acs", "math ~ focal + y", gaussian())
pool("acs", "passed ~ math + focal", quasibinomial())
