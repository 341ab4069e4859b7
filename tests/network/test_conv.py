import numpy as np
from numpy.testing import assert_allclose
from scipy import ndimage

from l2hmc.network.conv import convolve, max_pool
from l2hmc.ops.numpy import NumpyOps


def test_convolution_is_periodic():
    rng = np.random.default_rng(0)
    field, kernel = rng.normal(size=(1, 5, 6, 1)), rng.normal(size=(3, 3))
    found = convolve(NumpyOps(), field, kernel.T.reshape(1, 9), np.ones((1, 1)), 3)
    expected = ndimage.correlate(field[0, ..., 0], kernel, mode="wrap") + 1
    assert_allclose(found[0, ..., 0], expected, atol=1e-12)


def test_pooling_wraps_around_a_ragged_edge():
    field = np.array([[9.0, 1, 2], [3, 4, 5]])[None, ..., None]
    assert max_pool(NumpyOps(), field, 2)[0, ..., 0].tolist() == [[9, 9]]
