version: 1
images:
  base-python:
    base: lab.sif
    pip: [idna]
  project:
    matrix: {python: 3.11.10}
    pip: ["./app[web]"]
  compiled:
    matrix: {python: 3.11.10}
    pip: [./fast, crcmod]
