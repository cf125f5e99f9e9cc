#%Module1.0
# Written by orch.
module-whatis "demo: python 3.11.10"
proc ModulesHelp {} { puts stderr "Inside the image: python, python3, demo-exec COMMAND\nMore packages: demo-venv DIR. Notebooks: demo-kernel, demo-lab\nSmoke test: sbatch \$ORCH_RELEASE/smoke.sbatch" }
conflict "demo"
set release "/srv/orch/images/demo/c2e19a30d8b4"
if {[module-info mode remove] && [info exists env(ORCH_RELEASE)]} {
    set release $env(ORCH_RELEASE)
}
prepend-path PATH "$release/bin"
setenv ORCH_RELEASE $release
