"""One module for each workload. Those named `real_*` are small, real data sets.

Each has `data()`, `kelley_model(data)`, `hand_written(data)`, and `MEASURED`: the regression
coefficients and scale parameters, which both models name alike and put on the same scale. Some have
`STAN` and `JAGS` programs too, whose data are `arrays(data)`.
"""
