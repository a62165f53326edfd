# The figures in tests/latent/scale_figures.json, from lavaan and mirt. From the root:
#
#   uv run python -c "from tests.latent.test_scale_peers import DATA
#   for name, read in DATA.items(): read().to_csv(f'{name}.csv')"
#   Rscript tests/peer_scripts/scales.R . > tests/latent/scale_figures.json

suppressMessages({library(lavaan); library(mirt); library(jsonlite)})
read <- function(name) read.csv(file.path(commandArgs(TRUE)[1], paste0(name, ".csv")))
slopes <- function(fit, outcome) {
  table <- subset(parameterEstimates(fit), lhs == outcome & op == "~")
  list(terms = table$rhs, coef = table$est, se = table$se)
}

bfi <- read("bfi")
items <- c(paste0("A", 1:5), paste0("E", 1:5))
model <- mirt.model("A = 1-5\nE = 6-10\nCOV = A*E")
two <- mirt(bfi[items], model, "graded", SE = TRUE, TOL = 1e-5, verbose = FALSE)
correlation <- coef(two, printSE = TRUE)$GroupPars[, "COV_21"]

ordinal <- sem("
  A =~ A1 + A2 + A3 + A4 + A5
  E =~ E1 + E2 + E3 + E4 + E5
  E ~ A + female + age
  A ~ female + age", bfi, ordered = items, std.lv = TRUE, missing = "pairwise")

continuous <- sem("
  A =~ A3 + A4 + A5
  E =~ E3 + E4 + E5
  E ~ A + age
  A ~ age", bfi, missing = "fiml")

blanks <- sem("lwage ~ educ + exper + fatheduc + motheduc + KWW", read("card"), missing = "fiml", fixed.x = FALSE)

cat(toJSON(list(
  correlation = list(coef = I(correlation[[1]]), se = I(correlation[[2]])),
  ordinal = slopes(ordinal, "E"), continuous = slopes(continuous, "E"), blanks = slopes(blanks, "lwage")
), digits = I(5), auto_unbox = TRUE, pretty = TRUE), "\n")
