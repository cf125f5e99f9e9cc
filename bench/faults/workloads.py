"""The ground truth: a user's GPU job, compared with NumPy. It shares no code with the suites.

    python workloads.py jax|tensorflow|pytorch|cupy|numba

It prints each step's name before the step runs, and "finished" at the end.
"""

import math
import sys

import numpy as np

random = np.random.default_rng(7)
A, B = random.standard_normal((2, 48, 48), dtype="float32")
SPD = A @ A.T / 48 + np.eye(48, dtype="float32")
SPARSE = np.where(A > 1.2, A, 0)
IMAGE = random.standard_normal((2, 4, 12, 12), dtype="float32")
FILTERS = random.standard_normal((6, 4, 3, 3), dtype="float32")
WINDOWS = np.lib.stride_tricks.sliding_window_view(IMAGE, (3, 3), axis=(2, 3))
CONVOLVED = np.einsum("nchwyx,ocyx->nohw", WINDOWS, FILTERS)
ERF = np.vectorize(math.erf)(A)
LOG_GAMMA = np.vectorize(math.lgamma)(A * A + 1)


def step(name, compute, expected):
    print(name, flush=True)
    np.testing.assert_allclose(compute(), expected, rtol=0.02, atol=0.03 * np.abs(expected).max())


def jax():
    import jax
    import jax.numpy as jnp
    import scipy.sparse
    from jax.experimental import sparse

    assert jnp.zeros(1).devices().pop().platform == "gpu", "it runs on the CPU"
    rows = scipy.sparse.csr_matrix(SPARSE)
    matrix = sparse.CSR(tuple(map(jnp.asarray, (rows.data, rows.indices, rows.indptr))), shape=A.shape)
    step("special function", lambda: jax.lax.lgamma(jnp.asarray(A * A + 1)), LOG_GAMMA)
    step("matrix product", lambda: jnp.dot(A, B), A @ B)
    step("eigenvalues", lambda: jnp.linalg.eigvalsh(SPD), np.linalg.eigvalsh(SPD))
    step("sparse product", lambda: sparse.csr_matmat(matrix, B), SPARSE @ B)
    step("convolution", lambda: jax.lax.conv(IMAGE, FILTERS, (1, 1), "VALID"), CONVOLVED)
    step("random numbers", lambda: np.mean(np.asarray(jax.random.uniform(jax.random.key(3), (9000,)))), 0.5)
    step("FFT", lambda: jnp.fft.fft(A[0, :32]), np.fft.fft(A[0, :32]))


def tensorflow():
    import tensorflow as tf

    assert tf.config.list_physical_devices("GPU"), "it runs on the CPU"
    tf.config.set_soft_device_placement(False)
    image, filters = IMAGE.transpose(0, 2, 3, 1), FILTERS.transpose(2, 3, 1, 0)

    def sparse_product():
        matrix = tf.raw_ops.DenseToCSRSparseMatrix(dense_input=SPARSE, indices=np.argwhere(SPARSE))
        return tf.raw_ops.SparseMatrixMatMul(a=matrix, b=B)

    with tf.device("GPU:0"):
        step("XLA", lambda: tf.function(tf.math.lgamma, jit_compile=True)(tf.constant(A * A + 1)), LOG_GAMMA)
        step("matrix product", lambda: tf.matmul(A, B), A @ B)
        step("inverse", lambda: tf.linalg.inv(SPD), np.linalg.inv(SPD))
        step("sparse product", sparse_product, SPARSE @ B)
        step("convolution", lambda: tf.nn.conv2d(image, filters, 1, "VALID"), CONVOLVED.transpose(0, 2, 3, 1))
        step("random numbers", lambda: np.mean(tf.random.uniform((9000,), seed=3)), 0.5)
        step("FFT", lambda: tf.signal.fft(A[0, :32].astype("complex64")), np.fft.fft(A[0, :32]))


def pytorch():
    import torch

    a, b, spd, image, filters = (torch.from_numpy(x).cuda() for x in (A, B, SPD, IMAGE, FILTERS))
    step("matrix product", lambda: (a @ b).cpu(), A @ B)
    step("half precision", lambda: (a.half() @ b.half()).float().cpu(), A @ B)
    step("eigenvalues", lambda: torch.linalg.eigvalsh(spd).cpu(), np.linalg.eigvalsh(SPD))
    step("FFT", lambda: torch.fft.rfft2(a).cpu(), np.fft.rfft2(A))
    step("random numbers", lambda: torch.rand(90000, device="cuda").mean().cpu(), 0.5)
    step("special function", lambda: torch.lgamma(a * a + 1).cpu(), LOG_GAMMA)
    step("convolution", lambda: torch.conv2d(image, filters).cpu(), CONVOLVED)
    step("sparse product", lambda: (torch.from_numpy(SPARSE).cuda().to_sparse_csr() @ b).cpu(), SPARSE @ B)
    layer = torch.nn.GRU(48, 16, num_layers=2)
    expected = layer(torch.from_numpy(A))[0].detach().numpy()
    step("recurrent layer", lambda: layer.cuda()(a)[0].detach().cpu(), expected)
    step("torch.compile", lambda: torch.compile(lambda x: torch.erf(x) + 1)(a).cpu(), ERF + 1)


def cupy():
    import cupy as cp
    import cupyx.scipy.sparse
    import cupyx.scipy.special

    a, b, spd = map(cp.asarray, (A, B, SPD))
    step("special function", lambda: cupyx.scipy.special.erf(a).get(), ERF)
    step("half precision", lambda: (a.astype("float16") * 2).sum(0).get(), (A * 2).sum(0))
    step("matrix product", lambda: (a @ b).get(), A @ B)
    step("eigenvalues", lambda: cp.linalg.eigvalsh(spd).get(), np.linalg.eigvalsh(SPD))
    step("FFT", lambda: cp.fft.rfft2(a).get(), np.fft.rfft2(A))
    step("random numbers", lambda: cp.random.rand(90000).mean().get(), 0.5)
    step("sparse product", lambda: (cupyx.scipy.sparse.csr_matrix(cp.asarray(SPARSE)) @ b).get(), SPARSE @ B)


def numba():
    from numba import config, cuda

    assert not config.ENABLE_CUDASIM, "it runs on the CPU"

    @cuda.jit
    def erf(values):
        values[cuda.blockIdx.x, cuda.threadIdx.x] = math.erf(values[cuda.blockIdx.x, cuda.threadIdx.x])

    def run():
        values = cuda.to_device(A)
        erf[48, 48](values)
        return values.copy_to_host()

    step("kernel", run, ERF)
    step("reduction", lambda: cuda.reduce(lambda x, y: x + y)(np.abs(A).ravel()), np.abs(A).sum())


if __name__ == "__main__":
    print("start", flush=True)
    {each.__name__: each for each in (jax, tensorflow, pytorch, cupy, numba)}[sys.argv[1]]()
    print("finished")
