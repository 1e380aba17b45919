"""What the tests of the layer and image operators share."""

import numpy as np
import pytest

import optest_kernels as ok
from optest.frontends.operators import checking
from optest.frontends.operators.call import OperatorCall
from optest_kernels.backends import onednn
from optest_kernels.core import registry
from optest_kernels.core.call import prepare
from optest_kernels.core.dtypes import FLOATS, as_dtype, is_floating
from optest_kernels.core.kernel import Variant

each_float = pytest.mark.parametrize("dtype", FLOATS, ids=str)
needs_onednn = pytest.mark.skipif(bool(onednn.missing()), reason="needs oneDNN")


def reference(name, *inputs, **attrs):
    """The operator's reference, given attributes as a user spells them."""
    op = registry.op(name)
    wide = [x.astype(np.float64) if is_floating(x.dtype) else x for x in inputs]
    return op.reference(*wide, **prepare(op, inputs, attrs).attrs)


def assert_refused(error, words, name, *inputs, like, **attrs):
    """The call raises, names the operator and says `words`, and leaves `out` alone."""
    outs = tuple(np.full_like(x, 7) for x in like)
    with pytest.raises(error, match=f"^{name.removesuffix('_grad')}[: ]") as caught:
        getattr(ok, name)(*inputs, out=outs, **attrs)
    assert words in str(caught.value)
    assert all((out == 7).all() for out in outs)


def check_unprobed(name, dtype, inputs, attrs, *, grad=True):
    """Check the plain CPU kernels on these inputs alone."""
    trial = OperatorCall.of(
        registry.op(name), Variant("cpu", "plain", as_dtype(dtype)), inputs, attrs
    )
    checking.check_outputs(trial, seed=0, probed=False)
    if grad and trial.has_gradient():
        checking.check_gradients(trial, seed=0, probed=False)
