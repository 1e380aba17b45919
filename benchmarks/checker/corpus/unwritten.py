"""Outputs that depend on what their buffer held before."""

import numpy as np

from ..trial import indices, normal
from . import maths as m
from .maths import F16, F32, F64
from .pair import fault


@fault("unwritten", F32, m.relu, normal(10, 13))
def relu_writes_only_the_positives(bug, x, *, out):
    np.copyto(out, m.relu(x), where=~(x <= 0) if bug else True)


@fault("unwritten", F16, np.matmul, normal(5, 7), normal(7, 6))
def product_added_to_the_old_output(bug, a, b, *, out):
    out[...] = a @ b + (0 * out if bug else 0)


@fault("unwritten", F64, np.negative, normal(6, 21))
def last_row_unwritten(bug, x, *, out):
    rows = slice(-1 if bug else None)
    out[rows] = -x[rows]


@fault("unwritten", F32, lambda x: np.triu(x), normal(9, 9))
def lower_triangle_left_as_found(bug, x, *, out):
    np.copyto(out, np.triu(x), where=~np.tri(9, k=-1, dtype=bool) if bug else True)


@fault("unwritten", F32, lambda x, rows: np.eye(8)[rows].T @ x, normal(6, 4), indices(6, below=8),
       nan="unspecified")  # fmt: skip
def empty_segments_never_zeroed(bug, x, rows, *, out):
    out[rows if bug else ...] = 0
    np.add.at(out, rows, x)


def padded_rows(x, lengths):
    return np.where(np.arange(x.shape[1]) < lengths[:, None], x, 0)


@fault("unwritten", F16, padded_rows, normal(6, 40), indices(6, below=40))
def sequence_padding_is_assumed_to_be_zero_already(bug, x, lengths, out):
    valid = np.arange(x.shape[1]) < lengths[:, None]
    np.copyto(out, padded_rows(x, lengths), where=valid if bug else True)


def _bag_sums(rows, bags):
    sums = np.zeros((12, rows.shape[-1]), rows.dtype)
    np.add.at(sums, bags, rows)
    return sums


@fault("unwritten", F32, _bag_sums, normal(64, 6), indices(64, below=12))
def feature_bags_without_members_are_never_written(bug, rows, bags, out):
    written = np.unique(bags) if bug else slice(None)
    out[written] = _bag_sums(rows, bags)[written]
