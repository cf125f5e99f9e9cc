import setuptools

setuptools.setup(name="app", version="1", install_requires=["six"], extras_require={"web": ["idna"]})
