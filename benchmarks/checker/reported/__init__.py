"""Bugs from public reports. The kernels were written by a model that had not seen the checker.

No code is taken from the reports. `PAIRS` is a list of `Report`, and each one's `note` says what
was assumed where the report gives a symptom without its cause, and what was scaled down.
"""

from . import elements, layouts, pooling, products, transformers
from .report import Report

PAIRS = [
    item
    for module in (layouts, products, transformers, pooling, elements)
    for item in vars(module).values()
    if isinstance(item, Report)
]
