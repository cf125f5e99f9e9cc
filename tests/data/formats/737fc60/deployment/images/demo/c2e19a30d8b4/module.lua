-- Written by orch.
whatis("demo: python 3.11.10")
help("Inside the image: python, python3, demo-exec COMMAND\nMore packages: demo-venv DIR. Notebooks: demo-kernel, demo-lab\nSmoke test: sbatch $ORCH_RELEASE/smoke.sbatch")
family("orch_image")
local release = mode() == "unload" and os.getenv("ORCH_RELEASE") or "/srv/orch/images/demo/c2e19a30d8b4"
prepend_path("PATH", release .. "/bin")
setenv("ORCH_RELEASE", release)
