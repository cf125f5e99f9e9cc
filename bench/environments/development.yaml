# Model-labelled: a model reduced these lists from public sources, and labelled each by building it
# on a minimal Debian 13 and running its workload. `failure` is the error seen then, which may differ from the report's.
broken:
  ctranslate2-glibc:
    source: https://github.com/OpenNMT/CTranslate2/issues/1849
    image: {matrix: {python: "3.12"}, pip: [ctranslate2==4.5.0]}
    workload: |-
      python -c "import ctranslate2; print(ctranslate2.get_supported_compute_types('cpu'))"
    failure: "ImportError: libctranslate2-bc15bf3f.so.4.5.0: cannot enable executable stack as shared object requires: Invalid argument"
  dask-dataframe:
    source: https://github.com/dask/dask/pull/11048
    image: {matrix: {python: "3.11"}, conda: [dask-core, pandas]}
    workload: |-
      python -c "import pandas as pd, dask.dataframe as dd; print(dd.from_pandas(pd.Series([1, 2]), npartitions=2).sum().compute())"
    failure: "ModuleNotFoundError: No module named 'pyarrow'"
  diffrax-jax:
    source: https://github.com/CDCgov/DynODE/issues/397
    image: {matrix: {python: "3.11"}, pip: [diffrax==0.5.0, jax]}
    workload: |-
      python -c "import diffrax as d; print(d.diffeqsolve(d.ODETerm(lambda t, y, a:-y), d.Tsit5(), 0, 1, 0.1, 1.0).ys)"
    failure: "AttributeError: jax.core.get_aval was deprecated in JAX v0.8.2 and removed in JAX v0.10.0; use jax.typeof instead."
  dython-scipy:
    source: https://github.com/shakedzy/dython/issues/156
    image: {matrix: {python: "3.12"}, pip: [dython==0.7.4]}
    workload: |-
      python -c "from dython.nominal import cramers_v; print(cramers_v(list('aabb'), list('xxyy')))"
    failure: "ImportError: cannot import name 'interp' from 'scipy'"
  gym-numpy:
    source: https://github.com/openai/gym/issues/3294
    image: {matrix: {python: "3.11"}, pip: [gym]}
    workload: |-
      python -c "import gym; e = gym.make('CartPole-v1'); e.reset(); e.step(0)"
    failure: "AttributeError: module 'numpy' has no attribute 'bool8'. Did you mean: 'bool'?"
  librosa-numpy:
    source: https://github.com/tsurumeso/vocal-remover/issues/134
    image: {matrix: {python: "3.11"}, pip: [librosa==0.8.1]}
    workload: |-
      NUMBA_CACHE_DIR=$PWD/numba python -c "import librosa; print(librosa.stft(librosa.tone(440, duration=1)).shape)"
    failure: "ModuleNotFoundError: No module named 'pkg_resources'"
  metric-learn-sklearn:
    source: https://github.com/scikit-learn-contrib/metric-learn/issues/359
    image: {matrix: {python: "3.12"}, pip: [metric-learn]}
    workload: |-
      python -c "import metric_learn; from sklearn.datasets import load_iris; metric_learn.LFDA(n_components=2).fit(*load_iris(return_X_y=True))"
    failure: "ImportError: cannot import name 'stable_cumsum' from 'sklearn.utils.extmath'"
  moviepy-editor:
    source: https://github.com/andypinxinliu/GestureLSM/issues/32
    image: {matrix: {python: "3.12"}, pip: [moviepy]}
    workload: |-
      python -c "from moviepy.editor import ColorClip; ColorClip((16, 16), (0, 0, 0), duration=1).write_videofile('out.mp4', fps=2)"
    failure: "ModuleNotFoundError: No module named 'moviepy.editor'"
  mpi4py-wheel:
    source: https://github.com/gprMax/gprMax/issues/482
    image: {matrix: {python: "3.12"}, pip: [numpy, mpi4py]}
    workload: |-
      python -c "from mpi4py import MPI; print(MPI.COMM_WORLD.allreduce(1))"
    failure: "RuntimeError: cannot load MPI library"
  neurokit-numpy:
    source: https://github.com/neuropsychology/NeuroKit/issues/1159
    image: {matrix: {python: "3.13"}, conda: [numpy=2.4], pip: [neurokit2==0.2.12]}
    workload: |-
      python -c "import neurokit2 as n; s = n.ecg_simulate(duration=120, sampling_rate=200, random_state=0); print(n.hrv_frequency(n.ecg_peaks(s, sampling_rate=200)[0], sampling_rate=200))"
    failure: "AttributeError: module 'numpy' has no attribute 'trapz'. Did you mean: 'trace'?"
  openslide-python:
    source: https://github.com/openslide/openslide-python/issues/35
    image: {matrix: {python: "3.11"}, pip: [openslide-python]}
    workload: |-
      python -c "import openslide; print(openslide.__library_version__)"
    failure: "ModuleNotFoundError: Couldn't locate OpenSlide shared library. Try `pip install openslide-bin`."
  pandas-datareader:
    source: https://github.com/pydata/pandas-datareader/issues/1005
    image: {matrix: {python: "3.11"}, conda: [pandas-datareader=0.10.0, pandas]}
    workload: |-
      python -c "from pandas_datareader.data import DataReader"
    failure: "TypeError: deprecate_kwarg() missing 1 required positional argument: 'new_arg_name'"
  pydot-tree:
    source: https://github.com/pydot/pydot/issues/257
    image: {matrix: {python: "3.12"}, pip: [scikit-learn, pydot]}
    workload: |-
      python -c "import pydot; from sklearn import tree; t = tree.DecisionTreeClassifier().fit([[0], [1]], [0, 1]); pydot.graph_from_dot_data(tree.export_graphviz(t))[0].write_png('tree.png')"
    failure: "FileNotFoundError: [Errno 2] \"dot\" not found in path."
  sklearn-name:
    source: https://github.com/logpai/loglizer/issues/102
    image: {matrix: {python: "3.11"}, pip: [sklearn, numpy, pandas]}
    workload: |-
      python -c "import pandas; from sklearn.linear_model import LogisticRegression; LogisticRegression().fit([[0], [1]], [0, 1])"
    failure: "The 'sklearn' PyPI package is deprecated, use 'scikit-learn'"
  zarr-numcodecs:
    source: https://github.com/dandi/dandi-cli/issues/1607
    image: {matrix: {python: "3.11"}, pip: [zarr==2.18.6]}
    workload: |-
      python -c "import zarr; print(zarr.ones((4, 4))[:].sum())"
    failure: "ImportError: cannot import name 'cbuffer_sizes' from 'numcodecs.blosc'"
healthy: {}
