"""From a build to eight running tasks: signing, a registry, Frontier's Apptainer, sshd, Lmod and Slurm."""

import json
import shlex
import subprocess
from pathlib import Path

from orchestrator.host import files
from tests.support.delivery import AWKWARD, key_pair, shellcheck

TRAIN = """
import json, os, sys
seen = {"argv": sys.argv[1:], "marker": open("/etc/marker").read(), "python": sys.version.split()[0]}
seen.update(rocm=open("/opt/rocm/.info/version").read(), cache=os.environ.get("CUPY_CACHE_DIR"))
json.dump(seen, open("task-" + os.environ.get("SLURM_PROCID", "login"), "w"))
"""
JOB = """\
#!/bin/bash
#SBATCH --account=abc123 --partition=batch --nodes=1 --time=00:05:00 --output=job.out
module use "$1/modulefiles"
module load app
shift
srun -n8 -c7 --gpus-per-task=1 --gpu-bind=closest python train.py "$@"
"""


def test_the_whole_way(orch, rocm_project, registry, sshd, slurm, apptainer136, tmp_path):
    private, public = key_pair(tmp_path / "key")
    home = {"HOME": str(tmp_path)}
    words = ("push", "--to", f"oras://{registry.address}/team/app", "--sign", private, "--no-https", "--json")
    (pushed,) = orch(*words, cwd=rocm_project, env=home).results

    stock = {"env": apptainer136.env | home, "cwd": tmp_path, "check": True}
    subprocess.run(shlex.split(pushed["pull"]), **stock)
    subprocess.run(["apptainer", "verify", "--key", public, f"{pushed['id']}.sif"], **stock)
    assert files.digest(tmp_path / f"{pushed['id']}.sif") == pushed["digest"]

    # The same file gains its record, and is what gets deployed.
    sif, far = f"{pushed['id']}.sif", tmp_path / "project space"
    orch("pull", pushed["reference"], "-o", sif, "--verify", public, "--no-https", cwd=tmp_path, env=home)
    logins = sshd.logins()
    (deployed,) = orch(
        "deploy", sif, "--to", f"127.0.0.1:{far}", "--ssh", sshd.command(), "--json", cwd=tmp_path
    ).results
    release = Path(deployed["release"])
    assert sshd.logins() == logins + 1 and files.digest(release / "image.sif") == pushed["digest"]
    shellcheck(release / "smoke.sbatch", release / "smoke/run", *(release / "bin").iterdir())

    # From here on there is no orch. A lone colon is srun's own separator.
    arguments = [word for word in AWKWARD if word != ":"]
    (tmp_path / "train.py").write_text(TRAIN)
    (tmp_path / "job.sh").write_text(JOB)
    job = slurm.run("sbatch", "--parsable", "job.sh", far, *arguments, cwd=tmp_path).strip()
    smoke = slurm.submit(f"{deployed['current']}/smoke.sbatch", "--account=abc123", cwd=tmp_path)
    login = 'module use "$0/modulefiles"; module load "$1"; shift; python train.py "$@"'
    slurm.run("bash", "-c", login, far, deployed["module"], *arguments, cwd=tmp_path)
    assert slurm.finish(job) == "COMPLETED", (tmp_path / "job.out").read_text()

    inside = {"argv": arguments, "marker": "inside\n", "python": "3.11.10", "rocm": "6.1.3-122\n"}
    seen = {path.name: json.loads(path.read_text()) for path in tmp_path.glob("task-*")}
    on_login = seen.pop("task-login")
    cache = Path(on_login.pop("cache"))
    assert on_login == inside and cache.match("/tmp/orch-0-*/cupy")
    files.remove(cache.parent)
    assert seen == {f"task-{task}": inside | {"cache": f"/tmp/orch-0-{job}/cupy"} for task in range(8)}
    files.remove(Path(f"/tmp/orch-0-{job}"))
    assert slurm.finish(smoke) == "COMPLETED", (tmp_path / f"smoke_{smoke}.err").read_text()
    assert "passed   tests/marker" in (tmp_path / f"smoke_{smoke}.out").read_text()
