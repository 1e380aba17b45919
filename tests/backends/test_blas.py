import numpy as np
import pytest
import threadpoolctl

from optest_kernels.backends import blas, cpu


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("threads", [2, 3, 64])
@pytest.mark.parametrize(
    ("a", "b"),
    [((37, 5), (5, 3)), ((1, 9), (9, 50)), ((1, 1), (1, 1)), ((3, 1, 4, 6), (1, 5, 6, 7))],
)
def test_shares_cover_the_product(monkeypatch, dtype, threads, a, b):
    monkeypatch.setattr(cpu, "thread_count", lambda work: threads)
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, shape) for shape in (a, b))
    out = np.full((a @ b).shape, np.nan, dtype)
    blas.gemm(a.astype(dtype), b.mT.astype(dtype, order="C").mT, out)
    np.testing.assert_array_equal(out, a @ b)


def test_blas_has_one_thread_during_a_product_and_its_own_count_after(monkeypatch):
    def counts():
        return {pool.get_num_threads() for pool in blas._pools()}

    if not counts():
        pytest.skip("threadpoolctl does not know this BLAS")
    during, a = [], np.ones((64, 64))
    monkeypatch.setattr(cpu, "thread_count", lambda work: 2)
    monkeypatch.setattr(blas, "_share", lambda *_: during.append(counts()))
    with threadpoolctl.threadpool_limits(2, user_api="blas"):
        blas.gemm(a, a, np.empty_like(a))
        assert (during, counts()) == ([{1}], {2})
