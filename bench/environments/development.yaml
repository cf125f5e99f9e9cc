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
healthy:
  acme-astronomy:
    source: https://github.com/AndreaCozzumbo/acme_tutorials
    image: {matrix: {python: "3.11"}, pip: [numpy==1.25, scipy>=1.8, "matplotlib>=3.5,<3.9", pandas>=1.4, "astropy>=5.0,<6.0",
        astropy-healpix>=0.6, healpy>=1.16, h5py>=3.6, lxml, xmltodict, corner, tqdm, tables, sympy]}
    workload: |-
      python -c "import healpy as h, numpy as np, astropy_healpix, h5py, tables, corner, pandas; h.write_map('map.fits', np.ones(48), overwrite=True); corner.corner(np.random.rand(500, 2)).savefig('out.png')" && fitsinfo map.fits
  andes-power-systems:
    source: https://github.com/CURENT/andes
    image: {matrix: {python: "3.9"}, pip: [cvxopt, numpy, scipy, "sympy>=1.6,<1.9", pandas, matplotlib, openpyxl, xlsxwriter,
        dill, pathos, tqdm, pyyaml, coloredlogs, chardet]}
    workload: |-
      python -c "import cvxopt as c, cvxopt.umfpack as u, sympy as s, pandas as pd, pathos, yaml, coloredlogs, matplotlib.pyplot; b = c.matrix([1.0, 2.0]); u.linsolve(c.spdiag([2.0, 4.0]), b); x = s.Symbol('x'); s.lambdify(x, s.sin(x).diff())(0); pd.Series(list(b)).to_excel('out.xlsx')"
  binder-seaborn-freeze:
    source: https://github.com/binder-examples/requirements
    image: {matrix: {python: "3.10"}, pip: [contourpy==1.0.6, cycler==0.11.0, fonttools==4.38.0, kiwisolver==1.4.4, matplotlib==3.6.2,
        numpy==1.23.5, packaging==21.3, pandas==1.5.1, pillow==9.3.0, pyparsing==3.0.9, python-dateutil==2.8.2, pytz==2022.6,
        scipy==1.10.0, seaborn==0.10.1, six==1.16.0]}
    workload: |-
      python -c "import pandas as pd, seaborn as sns; sns.heatmap(pd.DataFrame([[1, 2], [3, 4]])).figure.savefig('out.png')"
  dsp-lecture:
    source: https://github.com/spatialaudio/digital-signal-processing-lecture
    image: {matrix: {python: "3.12"}, apt: [libportaudio2], pip: [matplotlib, numpy, scipy, soundfile, sympy, statsmodels,
        sounddevice]}
    workload: |-
      python -c "import numpy as np, soundfile as sf, sounddevice, sympy, statsmodels.api as sm, scipy.signal as s, matplotlib.pyplot as p; sf.write('a.wav', np.sin(np.arange(8000)) / 2, 8000); x = sf.read('a.wav')[0]; sm.tsa.acf(x); p.plot(*s.welch(x)); p.savefig('out.png')"
  geopandas-tutorial:
    source: https://github.com/jorisvandenbossche/geopandas-tutorial
    image: {matrix: {python: "3.12"}, pip: [geopandas, contextily, rasterio, cartopy, mapclassify, folium, rasterstats]}
    workload: |-
      python -c "import geopandas as g, contextily, cartopy.crs, mapclassify, folium, rasterstats; d = g.GeoDataFrame(geometry=g.points_from_xy([2, 3], [48, 49]), crs=4326).to_crs(3857); d.to_file('p.gpkg'); g.read_file('p.gpkg').plot().figure.savefig('out.png')" && rio --version
  jax-cfd:
    source: https://github.com/google/jax-cfd
    image: {matrix: {python: "3.12"}, pip: [absl-py, jax, numpy, scipy, matplotlib, seaborn, Pillow, xarray]}
    workload: |-
      python -c "import absl.app, jax, seaborn, xarray, numpy as np; u = jax.jit(jax.numpy.fft.fft2)(np.eye(8)); xarray.DataArray(np.abs(u)).plot().figure.savefig('out.png')"
  mdanalysis-workshop:
    source: https://github.com/MDAnalysis/WorkshopPrace2021
    image: {matrix: {python: "3.12"}, conda: [biopython, h5py, joblib>=0.12, netcdf4, networkx, rdkit>=2020.03.1, scipy, tqdm>=4.43.0],
      pip: [mdanalysis]}
    workload: |-
      python -c "import MDAnalysis as m, Bio.PDB, h5py, netCDF4; u = m.Universe.from_smiles('CCO'); print(u.atoms.radius_of_gyration()); u.atoms.write('ethanol.pdb')"
  mpi-task-runner:
    source: https://github.com/benkirk/mpi4py_task_runner
    image: {matrix: {python: "3.12"}, apt: [mpich], conda: [humanfriendly, make, numpy, memory_profiler, pandas, pyarrow, yaml,
        pip], pip: [mpi4py]}
    workload: |-
      mpiexec -n 2 python -c "import humanfriendly, memory_profiler, pandas as pd; from mpi4py import MPI; assert MPI.COMM_WORLD.allreduce(1) == 2; pd.DataFrame([[1]], columns=['a']).to_parquet()"
  mpi4py-fft:
    source: https://github.com/mpi4py/mpi4py-fft
    image: {matrix: {python: "3.12"}, conda: [mpi4py-fft, h5py=*=mpi*]}
    workload: |-
      python -c "import h5py; from mpi4py import MPI; from mpi4py_fft import PFFT, newDistArray; f = PFFT(MPI.COMM_WORLD, (8, 8, 8)); u = newDistArray(f, False); u[:] = 1; f.forward(u); assert h5py.get_config().mpi"
  python-robotics:
    source: https://github.com/AtsushiSakai/PythonRobotics
    image: {matrix: {python: "3.10"}, pip: [numpy==1.23.3, scipy==1.9.2, matplotlib==3.6.1, cvxpy==1.2.1, pytest==7.1.3, pytest-xdist==2.5.0,
        mypy==0.982, flake8==5.0.4]}
    workload: |-
      python -c "import cvxpy as c, matplotlib.pyplot; x = c.Variable(2); print(c.Problem(c.Minimize(c.sum_squares(x - 1)), [x <= 0]).solve(solver=c.ECOS))" && pytest --version && flake8 --version && mypy --version
  queue-simulation:
    source: https://github.com/pythonhealthdatascience/pydesrap_mms
    image: {matrix: {python: "3.13"}, pip: [flake8==7.1.1, ipykernel==6.29.5, jinja2==3.1.4, joblib==1.4.2, nbformat==5.10.4,
        numpy==2.1.3, pandas==2.2.3, pip==24.3.1, plotly_express==0.4.1, pycodestyle==2.12.1, pylint==3.3.3, pytest==8.3.4,
        pytest-xdist==3.6.1, simpy==4.1.1]}
    workload: |-
      python -c "import simpy, joblib, plotly.express as x; e = simpy.Environment(); e.timeout(3); e.run(); x.line(y=[0, e.now]).write_html('out.html')" && pylint --version && pytest --version
  schwimmbad-pools:
    source: https://github.com/adrn/schwimmbad
    image: {matrix: {python: "3.12"}, conda: [mpi4py, mpich], pip: [schwimmbad, dill, multiprocess, joblib, emcee]}
    workload: |-
      mpiexec -n 2 python -c "import schwimmbad, emcee; p = schwimmbad.MPIPool(); assert list(p.map(abs, [-1, -2])) == [1, 2]; p.close()"
  scikit-learn-mooc:
    source: https://github.com/INRIA/scikit-learn-mooc
    image: {matrix: {python: "3.10"}, pip: [scikit-learn>=0.24, pandas>=1, matplotlib, seaborn, plotly, jupyterlab, notebook,
        jupytext, IPython<8]}
    workload: |-
      echo "import seaborn, plotly.express; from sklearn import datasets, svm; svm.SVC().fit(*datasets.load_iris(return_X_y=True))" > lesson.py
      jupytext --to ipynb lesson.py
      ipython lesson.ipynb
      jupyter lab --version
  skimage-tutorials:
    source: https://github.com/scikit-image/skimage-tutorials
    image: {matrix: {python: "3.12"}, pip: ["scikit-image[data]>=0.19", numpy>=1.21, scipy>=1.7, matplotlib>=3.5, notebook>=6.4,
        scikit-learn>=1.0, packaging>=21.3, line-profiler]}
    workload: |-
      echo "import sklearn.cluster, matplotlib.pyplot as p; from skimage import data, filters; p.imsave('out.png', filters.sobel(data.camera()))" > edges.py
      kernprof -l edges.py
      jupyter notebook --version
  yasa-sleep:
    source: https://github.com/raphaelvallat/yasa
    image: {matrix: {python: "3.12"}, pip: [numpy>=1.14, scipy>=1.1.0, pandas>=0.23, mne>=0.17.0, numba>=0.39.0, scikit-learn>=0.20]}
    workload: |-
      python -c "import mne, numba, sklearn.ensemble, numpy as np; mne.io.RawArray(np.random.rand(2, 3000), mne.create_info(2, 100, 'eeg')).filter(1, 30).to_data_frame()" && mne --version
