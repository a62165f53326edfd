"""One seeded simulator per study. Columns named ``true_*`` hold what a real study cannot see."""

from kelley.latent.simulators.responses import item_responses
from kelley.latent.simulators.scores import pay_gap, prepost, retest, two_groups
from kelley.latent.simulators.skills import (
    enrolment,
    enrolment_items,
    recovery,
    recovery_items,
    wage_items,
    wages,
)
from kelley.rates.simulators import fleet, variants
from kelley.selection.simulators import admissions

__all__ = [
    "admissions",
    "enrolment",
    "enrolment_items",
    "fleet",
    "item_responses",
    "pay_gap",
    "prepost",
    "recovery",
    "recovery_items",
    "retest",
    "two_groups",
    "variants",
    "wage_items",
    "wages",
]
