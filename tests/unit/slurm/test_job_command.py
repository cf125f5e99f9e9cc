"""`orch job`, and the text of the scripts. tests/integration/test_jobs.py runs them."""

import os
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.errors import InputError
from orchestrator.model.artifact import ImageSpec
from orchestrator.sites import Site, load_sites, modules
from orchestrator.slurm import modulefile
from orchestrator.slurm.allocation import JobRequest, allocate
from orchestrator.slurm.job_script import job_script
from orchestrator.slurm.quoting import expanding
from tests.support.delivery import AWKWARD, shellcheck
from tests.support.programs import need

MATRIX = """\
version: 1
images:
  jax:
    matrix: {jax: 0.4.35, rocm: 6.1.3, python: 3.11.10}
    from: {rocm: host}
    sites: [frontier]
  tf:
    matrix: {tensorflow: 2.11.0, cuda: 11.2, python: 3.9}
"""
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\"$`\\\n\r {}[]:"))


def rocm(release, *, host=True, **versions):
    return ImageSpec(
        versions={"rocm": release, **versions}, vendor="amd", host_rocm=release if host else None
    )


def script_for(site, profile, **wishes):
    allocation = allocate(load_sites()[site], JobRequest(name="job", account="abc123", **wishes))
    return job_script(allocation, profile, "/images/it's.sif", ["python", *AWKWARD], ["/data:/in"])


@pytest.fixture
def job(orch, tmp_path):
    (tmp_path / "matrix.yaml").write_text(MATRIX)
    # With no Slurm on PATH, as on a laptop.
    return lambda *words, **options: orch("job", *words, cwd=tmp_path, env={"PATH": tmp_path}, **options)


def test_a_variant_that_is_not_built_gets_its_script_and_a_warning(job):
    done = job("jax", "--site", "frontier", "--account", "abc123", "--", "python", "train.py", "--json")
    assert "is not built" in done.stderr
    assert done.stdout.startswith("#!/bin/bash\n") and done.stdout.endswith("python train.py --json\n")
    assert "module load rocm/6.1.3\nmodule load craype-accel-amd-gfx90a\n" in done.stdout


def test_apolo_gets_its_documented_options_and_word_of_the_missing_runtime(job):
    done = job(
        "tf", "--site", "apolo", "--mail", "me@example.org", "--image", "~/tf.sif", "--json", "--", "x"
    )
    script = done.results[0]["script"]
    options = {line.removeprefix("#SBATCH ") for line in script.splitlines()}
    assert {"--partition=accel-2", "--gres=gpu:2", "--time=00:30:00", "--mail-user=me@example.org"} <= options
    assert {"--output=%x_%j.out", "--error=%x_%j.err", 'image="$HOME"/tf.sif'} <= options
    assert "exec --nv" in script and "--account" not in script
    assert "no container runtime" in done.stderr and "--no-container" in done.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("jax -A abc --time 3h -- x", 2, "02:00:00 at most"),
        ("jax -A abc", 2, "no command"),
        ("tf --site frontier -A abc -- x", 2, "for NVIDIA GPUs"),
        ("tf --site apolo --no-container -- x", 2, "needs --image"),
        ("jax -A abc --submit -- x", 1, "not built"),
        ("jax -A abc --submit --image /x.sif -- x", 3, "has no sbatch"),
    ],
)
def test_refusals_print_no_script(job, words, status, said):
    done = job(*words.split(), status=status)
    assert said in done.stderr and "fix:" in done.stderr and not done.stdout


def test_network_settings_are_for_several_nodes_only():
    profile = rocm("6.4.2", mpich="4.1.2")
    one, two = (script_for("frontier", profile, nodes=nodes) for nodes in (1, 2))
    for word in (
        "cpe/25.09",
        "cray-mpich-abi",
        "MPICH_GPU",
        "NCCL_",
        "FI_CXI",
        "/opt/cray",
        "libmpi_gtl_hsa",
    ):
        assert word in two and word not in one
    assert "libmpi_gtl_hsa" not in script_for("frontier", rocm("6.4.2"), nodes=2)


def test_only_an_image_without_rocm_gets_the_host_s():
    assert ":/opt/rocm" in script_for("frontier", rocm("6.1.3"))
    assert "/opt/rocm" not in script_for("frontier", rocm("6.1.3", host=False))


def test_the_nearest_rocm_module_is_of_the_same_minor_release():
    frontier = load_sites()["frontier"]
    assert list(modules.warnings(frontier, rocm("6.2.0"))) == []
    assert "rocm/6.2.4 is loaded" in next(modules.warnings(frontier, rocm("6.2.1")))
    assert "none is loaded" in next(modules.warnings(frontier, rocm("5.7.1", host=False)))
    with pytest.raises(InputError, match=r"no module rocm/5\.7\.1"):
        list(modules.warnings(frontier, rocm("5.7.1")))


def test_every_kind_of_script_passes_shellcheck(tmp_path):
    nvidia, mpi = ImageSpec(vendor="nvidia"), rocm("7.2.0", mpich="4.1.2")
    scripts = [
        *(script_for(site, nvidia) for site in ("apolo", "bede-gh", "slurm")),
        *(script_for(site, mpi, nodes=nodes) for site in ("frontier", "lumi") for nodes in (1, 2)),
        script_for("frontier", rocm("6.1.3", host=False), nodes=2, local_disk=True),
    ]
    for number, script in enumerate(scripts):
        (tmp_path / f"{number}.sh").write_text(script)
    shellcheck(*tmp_path.iterdir())


@given(st.lists(TEXT.filter(lambda word: word != ":"), min_size=1, max_size=5))
def test_any_command_reaches_srun_unchanged(words):
    allocation = allocate(Site(name="any", runtime="apptainer"), JobRequest(name="job"))
    script = job_script(allocation, ImageSpec(), "/", ["start", *words])
    assert "\r" not in script
    srun = 'srun() { case " $* " in *" apptainer "*) printf "%s\\0" "$@";; esac; }\n'
    done = subprocess.run(["bash", "-c", srun + script], capture_output=True, check=True, env={})
    assert os.fsdecode(done.stdout).partition("\0start\0")[2].split("\0")[:-1] == words


@given(TEXT.filter(lambda text: "$" not in text))
def test_a_site_s_value_expands_its_variables_and_nothing_else(text):
    word = expanding(text + "${NAME}/$(id) $")
    done = subprocess.run(["sh", "-c", f"printf %s {word}"], capture_output=True, env={"NAME": "a  *"})
    assert done.stdout.decode() == text + "a  */$(id) $"


@given(st.text(st.sampled_from("ab '\"$`\\{}[]#;é"), max_size=12))
def test_any_directory_survives_both_kinds_of_modulefile(folder):
    module = modulefile.Module(name="a", summary=folder, help=folder, needs=(), release=folder)
    lua = "setmetatable(_G, {__index = function() return function() end end})\n"
    lua += "function setenv(_, value) io.write(value) end\n" + modulefile.lua(module)
    tcl = "proc unknown args {return 0}\nproc setenv {name value} {puts -nonewline $value}\n"
    for program, text in (("lua", lua), ("tclsh", tcl + modulefile.tcl(module))):
        done = subprocess.run(
            [need(program)], input=text.encode(), capture_output=True, env={"LANG": "C.UTF-8"}
        )
        assert (done.stdout.decode(), done.stderr) == (folder, b"")
