version: 1
images:
  # JAX as OLCF's guide installs it. ROCm is not in the image: Frontier's own module is bound in at run time.
  jax-rocm:
    matrix:
      jax: 0.4.35
      rocm: [6.0.0, 6.1.3, 6.2.4, 6.4.2]
      python: 3.11.10
    from: {rocm: host}
    sites: [frontier]

  # TensorFlow 2.11 for Apolo's GPUs. The versions imply cuDNN 8.1 and numpy<2.
  tf-cuda:
    matrix:
      tensorflow: 2.11.0
      cuda: 11.2
      python: 3.9
    from: {cuda: conda} # or nvidia, to build on NVIDIA's image
    gpus: [K80, V100]
    sites: [apolo]

  # The images below are built only when named, or with --all.

  # jax-rocm with ROCm inside, from AMD's apt repository.
  jax-rocm-bundled:
    extends: jax-rocm
    from: {rocm: amd}
    default: false

  # What OLCF's guide installs today.
  jax-rocm7:
    matrix:
      jax: 0.7.1
      rocm: 7.2.0
      python: 3.12
    from: {rocm: host}
    sites: [frontier]
    default: false

  # jax-rocm7 for several nodes. At run time Frontier's Cray MPICH takes the place of the image's MPICH.
  jax-rocm7-mpi:
    extends: jax-rocm7
    matrix: {mpich: 4.1.2}
    default: false

  # The builder is Debian 11, whose own CUDA toolkit is 11.2.2.
  tf-cuda-source:
    extends: tf-cuda
    from: {cuda: conda, tensorflow: source}
    default: false

  tf-rocm:
    matrix:
      tensorflow: 2.15.0
      rocm: [6.1.3, 6.3.1] # Frontier's driver supports only the second
      python: 3.11
    from: {rocm: host, tensorflow: source}
    source: {base: "ubuntu:22.04"} # the same compiler for both
    sites: [frontier]
    default: false

  # TensorFlow for Frontier with no compilation. This is the newest of AMD's wheels in the package index.
  tf-rocm-wheel:
    matrix:
      tensorflow: 2.14.0
      rocm: 6.0.0
      python: 3.11
    from: {rocm: host, tensorflow: wheel}
    sites: [frontier]
    default: false

  # TensorFlow 1 as it was built for ROCm in 2019, on Ubuntu 18.04 with gcc 7 and JDK 8. orch has never built it.
  tf-rocm-legacy:
    matrix:
      tensorflow: 1.12.0
      rocm: 2.0.0
      python: 3.6
      bazel: 0.19.2
    from: {rocm: amd, tensorflow: source}
    gpus: [gfx900]
    default: false

  # For teaching GPU Python.
  gpu-workshop:
    matrix:
      cupy: 14.2.0
      numba: 0.66.0
      cuda: 12.9
      python: 3.12
    gpus: [V100, T4, A100, H100]
    pip: [jupyterlab, scipy, astropy, matplotlib]
    tests:
      notebook: jupyter lab --version
      science: python -c "import astropy.units, matplotlib.pyplot, scipy.fft"
    default: false

  jax-cuda:
    matrix:
      jax: 0.12.1
      cuda: 13.0
      python: 3.13
    gpus: [A100, H100]
    default: false

  pytorch-cuda:
    matrix:
      pytorch: 2.16.0
      cuda: 13.2
      python: 3.13
    gpus: [A100, H100]
    default: false

  # The newest release for a ROCm that Frontier has as a module. Its wheels hold their own ROCm.
  pytorch-rocm:
    matrix:
      pytorch: 2.13.0
      rocm: 7.2.0
      python: 3.13
    sites: [frontier]
    default: false
