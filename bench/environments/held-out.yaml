# Model-labelled: a model reduced these lists from public sources, and labelled each by building it
# on a minimal Debian 13 and running its workload. `failure` is the error seen then, which may differ from the report's.
broken:
  gdal-source:
    source: https://github.com/avaframe/FlowPy/issues/1
    image: {matrix: {python: "3.11"}, pip: [numpy, GDAL]}
    workload: |-
      python -c "from osgeo import gdal; print(gdal.GetDriverByName('MEM').Create('', 4, 4).ReadAsArray().sum())"
    failure: "Could not find gdal-config. Make sure you have installed the GDAL native library and development headers."
  gensim-scipy:
    source: https://github.com/bmabey/pyLDAvis/issues/268
    image: {matrix: {python: "3.11"}, pip: [gensim==4.3.2]}
    workload: |-
      python -c "from gensim.models import Word2Vec; Word2Vec([['a', 'b']] * 9, min_count=1, vector_size=4)"
    failure: "ImportError: cannot import name 'triu' from 'scipy.linalg'"
  geopandas-fiona:
    source: https://github.com/Toblerity/Fiona/issues/1440
    image: {matrix: {python: "3.11"}, pip: [geopandas==0.14.2]}
    workload: |-
      python -c "import geopandas as g; g.GeoDataFrame(geometry=g.points_from_xy([2], [48]), crs=4326).to_file('p.geojson'); print(g.read_file('p.geojson'))"
    failure: "ValueError: Unable to avoid copy while creating an array as requested."
  gymnasium-render:
    source: https://github.com/Farama-Foundation/Gymnasium/issues/411
    image: {matrix: {python: "3.11"}, pip: ["gymnasium[mujoco]"]}
    workload: |-
      python -c "import gymnasium as g; e = g.make('Ant-v4', render_mode='rgb_array'); e.reset(); print(e.render().shape); e.close()"
    failure: "mujoco.FatalError: an OpenGL platform library has not been loaded into this process, this most likely means that a valid OpenGL context has not been created before mjr_makeContext was called"
  hydra-python311:
    source: https://github.com/hydra-ecosystem/hydra/pull/2418
    image: {matrix: {python: "3.11"}, pip: [hydra-core==1.2.0]}
    workload: |-
      python -c "import hydra; hydra.initialize(version_base=None); print(hydra.compose(overrides=['+lr=0.1']))"
    failure: "ValueError: mutable default <class 'hydra.conf.JobConf.JobConfig.OverrideDirname'> for field override_dirname is not allowed: use default_factory"
  macos-conda-export:
    source: https://github.com/DataKind-DC/rcp2/issues/57
    image: {matrix: {python: "3.11"}, conda: [pandas, appnope, python.app]}
    workload: |-
      python -c "import pandas as pd; print(pd.Series([1, 2]).mean())"
    failure: "SolverError: Cannot solve the request because of: No candidates were found for python.app *."
  matplotlib-numpy-pins:
    source: https://github.com/cmu-ci-lab/fast_dipole_sums/issues/1
    image: {matrix: {python: "3.11"}, pip: [numpy==2.1.1, matplotlib==3.8.2]}
    workload: |-
      python -c "import numpy as np, matplotlib.pyplot as p; p.plot(np.arange(3)); p.savefig('out.png')"
    failure: "And because you require numpy==2.1.1, we can conclude that your requirements are unsatisfiable."
  nbconvert-lxml:
    source: https://github.com/danielfrg/mkdocs-jupyter/issues/198
    image: {matrix: {python: "3.10"}, pip: [nbconvert==6.5.4]}
    workload: |-
      python -c "import nbformat as n; n.write(n.v4.new_notebook(), 'a.ipynb')" && jupyter nbconvert --to html a.ipynb
    failure: "ImportError: lxml.html.clean module is now a separate project lxml_html_clean."
  notebook-traitlets:
    source: https://github.com/jupyter/notebook/issues/7048
    image: {matrix: {python: "3.10"}, pip: [notebook==6.5.5]}
    workload: |-
      jupyter notebook --version
    failure: "TypeError: warn() missing 1 required keyword-only argument: 'stacklevel'"
  pydub-python313:
    source: https://github.com/byjlw/video-analyzer/pull/62
    image: {matrix: {python: "3.13"}, pip: [pydub, numpy]}
    workload: |-
      python -c "from pydub import AudioSegment; print(AudioSegment.silent(100).rms)"
    failure: "ModuleNotFoundError: No module named 'pyaudioop'"
  rdkit-draw:
    source: https://github.com/rdkit/rdkit/issues/7785
    image: {matrix: {python: "3.10"}, pip: [rdkit==2024.3.5]}
    workload: |-
      python -c "from rdkit import Chem; from rdkit.Chem import Draw; Draw.MolToFile(Chem.MolFromSmiles('CCO'), 'ethanol.png')"
    failure: "ImportError: libXrender.so.1: cannot open shared object file: No such file or directory"
  sacred-git:
    source: https://github.com/IDSIA/sacred/issues/713
    image: {matrix: {python: "3.11"}, pip: [sacred]}
    workload: |-
      echo "import sacred; e = sacred.Experiment('demo'); e.main(lambda: 1); e.run()" > train.py
      python train.py
    failure: "ModuleNotFoundError: No module named 'pkg_resources'"
  statsmodels-scipy:
    source: https://github.com/statsmodels/statsmodels/issues/9584
    image: {matrix: {python: "3.12"}, conda: [statsmodels=0.14.4, scipy]}
    workload: |-
      python -c "import statsmodels.api as sm; print(sm.OLS([1, 2, 4], [1, 2, 3]).fit().params)"
    failure: "TypeError: deprecate_kwarg() missing 1 required positional argument: 'new_arg_name'"
  tensorboardx-protobuf:
    source: https://github.com/lanpa/tensorboardX/issues/19
    image: {matrix: {python: "3.8"}, pip: [tensorboardX==2.1]}
    workload: |-
      python -c "from tensorboardX import SummaryWriter; w = SummaryWriter('runs'); w.add_scalar('loss', 1.0, 0); w.close()"
    failure: "TypeError: Descriptors cannot be created directly."
  tensorflow-probability:
    source: https://github.com/tensorflow/probability/issues/1795
    image: {matrix: {python: "3.11"}, pip: [tensorflow-cpu==2.16.1, tensorflow-probability==0.23.0]}
    workload: |-
      python -c "import tensorflow_probability as p; print(p.distributions.Normal(0.0, 1.0).sample())"
    failure: "AttributeError: module 'keras._tf_keras.keras' has no attribute '__internal__'"
healthy: {}
