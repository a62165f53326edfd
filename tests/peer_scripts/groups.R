# The figures in tests/groups/peer_figures.json, from lme4, glmmTMB and lavaan. From the root:
#
#   uv run python -c "from tests.groups.test_peers import DATA
#   for name, read in DATA.items(): read().to_csv(f'{name}.csv')"
#   Rscript tests/peer_scripts/groups.R . > tests/groups/peer_figures.json

suppressMessages({library(lme4); library(glmmTMB); library(lavaan); library(jsonlite)})
read <- function(name) read.csv(file.path(commandArgs(TRUE)[1], paste0(name, ".csv")))

figures <- function(fit) {
  is_tmb <- inherits(fit, "glmmTMB")
  table <- if (is_tmb) coef(summary(fit))$cond else coef(summary(fit))
  covariances <- if (is_tmb) VarCorr(fit)$cond else VarCorr(fit)
  effects <- (if (is_tmb) ranef(fit)$cond else ranef(fit))[[1]]
  list(
    coef = I(unname(table[, 1])), se = I(unname(table[, 2])),
    sds = lapply(covariances, function(x) I(unname(attr(x, "stddev")))),
    first_effects = as.list(setNames(head(effects[, 1], 12), head(rownames(effects), 12)))
  )
}

# A score with a known error, split into its parts within and between schools.
two_level <- function(name, y, x, error_sd, between_slope) {
  model <- sprintf("
    level: 1
      within =~ 1 * %2$s
      %2$s ~~ %3$f * %2$s
      %1$s ~ slope * within
    level: 2
      between =~ 1 * %2$s
      %2$s ~~ 0 * %2$s
      %2$s ~ 0 * 1
      between ~ 1
      %1$s ~ %4$s * between
    context := %4$s - slope", y, x, error_sd^2, between_slope)
  table <- parameterEstimates(suppressWarnings(sem(model, read(name), cluster = "school")))
  rows <- rbind(
    table[table$lhs == y & table$op == "~1" & table$level == 2, c("est", "se")],
    table[match(c("slope", if (between_slope != "slope") "context"), table$label), c("est", "se")]
  )
  variance <- table[table$lhs == y & table$op == "~~" & table$level == 2, "est"]
  list(coef = rows$est, se = rows$se, sds = list(school = I(sqrt(variance))))
}

fits <- list(
  sleep = lmer(Reaction ~ Days + (Days | Subject), read("sleep")),
  penicillin = lmer(diameter ~ (1 | plate) + (1 | sample), read("penicillin")),
  pastes = lmer(strength ~ (1 | batch / cask), read("pastes")),
  exam_slopes = lmer(normexam ~ standLRT + sex + (standLRT | school), read("exam")),
  scots = lmer(attain ~ verbal + sex + (1 | primary) + (1 | second), read("scots")),
  contraception = glmer(used ~ age + urban + (1 | district), read("contraception"), binomial, nAGQ = 9),
  ticks = glmmTMB(TICKS ~ factor(YEAR) + cHEIGHT + (1 | BROOD), read("ticks"), family = nbinom2),
  herds = glmmTMB(
    cbind(incidence, size - incidence) ~ factor(period) + (1 | herd), read("herds"), family = betabinomial
  ),
  melanoma = glmmTMB(deaths ~ uvb + offset(log(expected)) + (1 | region), read("melanoma"), family = nbinom2)
)
results <- c(lapply(fits, figures), list(
  exam_context = two_level("exam", "normexam", "standLRT", 0.45, "total"),
  exam_one_slope = two_level("exam", "normexam", "standLRT", 0.45, "slope"),
  high_school = two_level("high_school", "mAch", "ses", 0.3, "total")
))
cat(toJSON(results, digits = I(5), auto_unbox = TRUE, pretty = TRUE), "\n")
