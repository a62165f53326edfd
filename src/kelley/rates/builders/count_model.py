"""What `gamma_poisson` and `beta_binomial` share: their input, stored data and record."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
from pytensor.tensor import TensorVariable

from kelley.data import formulas, frames
from kelley.data.group_checks import refuse_unidentified
from kelley.data.groupings import read_right
from kelley.data.labels import encode_index, encode_label
from kelley.data.limits import refuse_large_data
from kelley.graph.observed import Likelihood, observe
from kelley.graph.units import Units, finish
from kelley.rates.panels import STORED, read_panel
from kelley.regression.outcome import Outcome
from kelley.regression.predictor import Predictor, Scale, recipes
from kelley.regression.priors import ABOVE_ZERO, Priors


class CountModel:
    """Reads a frame of counts, then adds its parts to the model in context."""

    def __init__(
        self,
        formula: str,
        data: Any,
        columns: Mapping[str, Any],
        priors: Mapping[str, Any] | None,
        trust: Any,
        context: Mapping[str, Any] | None,
    ) -> None:
        left, right = formulas.split_formula(formula)
        formulas.warn_of_unused_context(context, formula)
        keep_empty = frames.holds_only(data, [left, columns.get("exposure"), columns.get("trials")])
        self.frame = frames.read_frame(data, keep_empty=keep_empty, trust=trust)
        self.priors = Priors(priors)
        self.columns = {"outcome": left, **columns}
        self.design, groups = read_right(right, self.frame, context=context)
        self.predictor = Predictor(self.design).with_groups(groups)
        self.panel, self.unit_labels, self.periods = read_panel(
            self.frame, self.predictor.arrays, self.columns, context=context
        )
        self.outcome = Outcome(left, self.panel.counts, formulas.outcome_columns(left, self.frame))
        self.outcome.refuse_as_covariate(self.predictor.columns)
        if not self.panel.seen.any():
            raise ValueError(f"{left!r} has no counts: every row is blank or has a size of 0.")
        refuse_large_data(self.panel.units, int(np.bincount(self.panel.unit_code).max()))
        noise = "the differences between units, which the model has already"
        refuse_unidentified(
            groups, self.design, self.panel.seen, units=self.panel.unit_code, own_noise=noise
        )
        self.parameters: dict[str, TensorVariable] = {}

    def store(self, centre: float) -> None:
        """Add the data, and `coef` with its default prior about `centre`."""
        panel, model = self.panel, pm.modelcontext(None)
        place = np.where(panel.has_data, np.cumsum(panel.has_data) - 1, -1)
        self.units = Units(place[panel.unit_code], "unit")
        model.add_coord("slot", length=panel.cells.shape[1])
        self.data = self.predictor.store()
        self.data |= {name: pm.Data(name, getattr(panel, name), dims="row") for name in STORED[1:]}
        del self.data["unit_code"]
        self.parameters["coef"] = self.predictor.add_coefficients(self.priors, Scale(centre, 1.0))
        self.data["cells"] = pm.Data("cells", panel.cells[panel.has_data], dims=("unit", "slot"))

    def add_effects(self, *shapes: TensorVariable) -> None:
        """Units vary on the link scale as the logarithms of gammas with these shapes do."""
        noise = sum(map(_trigamma, shapes))
        self.parameters |= self.predictor.add_effects(self.priors, [1.0], noise)

    def spread_prior(
        self, key: str, factor: float = 1.0, typical: float = 1.0, *, is_doubtful: bool = False
    ) -> TensorVariable:
        """`factor / cv**2`, where the relative spread `cv` has the prior of `Priors.spread`."""
        scale = factor / typical**2
        return self.priors.spread(key, scale, -2, is_doubtful=is_doubtful, bounds=ABOVE_ZERO)

    def observe(self, likelihood: Likelihood) -> TensorVariable:
        return observe(
            likelihood,
            self.panel.padded(self.panel.counts, np.nan)[self.panel.has_data],
            weights=self.units.weights,
            data=self.data,
            parameters=self.parameters,
            dims=("unit", "slot"),
        )

    def finish(self, builder: str, sampled: str, **fields: Any) -> None:
        """`sampled` names the per-unit variable that `marginalize=False` adds."""
        has_labels = self.columns["unit"] is not None
        record = {
            "columns": {role: encode_label(name) for role, name in self.columns.items()},
            "outcome_columns": self.outcome.columns,
            "units": encode_index(self.unit_labels) if has_labels else None,
            "periods": encode_index(self.periods),
            **recipes(self.predictor),
            "parameters": [name for name in self.parameters if name != sampled],
            **fields,
        }
        finish(
            builder,
            self.frame,
            self.priors.settled(),
            record,
            (sampled,) * (sampled in self.parameters),
        )


def _trigamma(x: TensorVariable) -> TensorVariable:
    """To a relative 1e-5. Numba cannot compile PyTensor's own."""
    y = x + 4
    return sum((x + k) ** -2 for k in range(4)) + (1 + (1 / 2 + (1 / 6 - y**-2 / 30) / y) / y) / y
