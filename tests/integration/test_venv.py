"""IMAGE-venv with real Apptainer and pip, on an image whose Python is itself in a venv, as vendors' are.

The packages have the names and the layout of a framework's, and no contents.
"""

import json
import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from tests.support.delivery import shellcheck
from tests.support.private_index import write_wheel
from tests.support.python_projects import write_files

MATRIX = """\
version: 1
images:
  vendor:
    matrix: {{python: 3.11.10}}
    base: {base}
    copy: {{packages: /opt/vendor/lib/python3.11/site-packages}}
    run: [/opt/env/bin/python -m venv --without-pip /opt/vendor]
    env: {{PATH: "/opt/vendor/bin:/usr/bin:/bin"}}
"""


def wheel(directory, name, version, module, *needs, compiled=False):
    """A wheel whose distribution and module have different names."""
    plain = write_wheel(directory, name, version, *needs)
    with zipfile.ZipFile(plain) as archive:
        texts = {path: archive.read(path).decode() for path in archive.namelist()}
    record = f"{name}-{version}.dist-info/RECORD"
    texts[f"{module}/__init__.py"] = texts.pop(f"{name}.py")
    texts |= {f"{module}/core.so": ""} if compiled else {}
    texts[record] = "".join(f"{path},,\n" for path in texts)
    with zipfile.ZipFile(plain, "w") as archive:
        for path, text in texts.items():
            archive.writestr(path, text)
    return plain


@pytest.fixture(scope="module")
def root(orch, base, tmp_path_factory):
    root = tmp_path_factory.mktemp("venv")
    wheels = root / "wheels"
    for path in (
        wheel(wheels, "tensorflow_rocm", "2.11", "tensorflow", "numpy>=1", "absl<2", "gone; extra == 'x'"),
        wheel(wheels, "numpy", "1.0", "numpy", compiled=True),
        write_wheel(wheels, "absl", "1.0"),
    ):
        shutil.unpack_archive(path, root / "packages", "zip")
    wheel(wheels, "tensorflow_cpu", "2.20", "tensorflow")
    for words in (("numpy", "2.0"), ("absl", "1.5"), ("absl", "2.0")):
        write_wheel(wheels, *words)
    write_wheel(wheels, "layers", "1.0", "tensorflow-rocm", "absl>1.0")
    write_wheel(wheels, "layers", "2.0", "numpy>=2")
    (root / "matrix.yaml").write_text(MATRIX.format(base=base))
    orch("build", "--no-test", cwd=root)
    orch("deploy", "--to", root / "far", cwd=root)
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def sh(root, apptainer136):
    """Runs a line in a login shell that has the release on its PATH, and returns all that it prints."""
    (release,) = root.glob("far/images/*/current")
    env = {f"APPTAINER_{flag[2:].upper()}": "1" for flag in (*apptainer136.exec_flags, "--quiet")}
    env |= {"PATH": f"{release}/bin:{apptainer136.env['PATH']}", "HOME": str(root)}
    env |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(root / "wheels"), "PIP_CONFIG_FILE": os.devnull}

    def sh(line, status=0):
        done = subprocess.run(["sh", "-ec", f"exec 2>&1; {line}"], cwd=root, env=env, stdout=subprocess.PIPE)
        assert done.returncode == status, done.stdout.decode()
        return done.stdout.decode()

    sh("vendor-venv 'my env'; ln -s 'my env' env")
    return sh


def test_pip_adds_the_release_that_suits_the_framework(sh, root):
    pins = [line.split()[0] for line in (root / "env/constraints.txt").read_text().splitlines()]
    assert pins[2:] == ["tensorflow-rocm==2.11", "numpy==1.0", "absl<2"]
    sh("env/bin/pip install layers")
    program = "import absl, layers, numpy; print(absl.version, layers.version, numpy.__file__[:11])"
    assert sh(f". env/bin/activate; python -c '{program}'") == "1.5 1.0 /opt/vendor\n"
    assert "constraints.txt keeps" in sh("env/bin/python -m pip install numpy==2.0", status=1)


def test_what_a_constraint_cannot_stop_is_removed(sh):
    said = sh("env/bin/pip install --ignore-installed numpy tensorflow-cpu", status=1)
    assert "removed numpy, tensorflow-cpu" in said
    assert sh("env/bin/python -c 'import tensorflow; print(tensorflow.version)'") == "2.11\n"


def test_python_does_not_start_while_another_installer_s_copy_hides_the_framework(sh, root):
    packages = root / "env/lib/python3.11/site-packages"
    shutil.unpack_archive(root / "wheels/tensorflow_cpu-2.20-py3-none-any.whl", packages, "zip")
    said = sh("env/bin/python -c 'print(\"started\")'", status=1)
    assert "has its own tensorflow" in said and "started" not in said
    assert "removed tensorflow-cpu" in sh("env/bin/pip check", status=1)
    assert not (packages / "tensorflow").exists()


def test_a_kernel_needs_ipykernel(sh, root):
    assert "vendor-venv DIR && DIR/bin/pip install ipykernel" in sh("vendor-kernel", status=1)
    assert "my env/bin/pip install ipykernel" in sh("vendor-kernel --venv env", status=1)
    assert not (root / ".local").exists()
    write_files(root / "env/lib/python3.11/site-packages", {"ipykernel.py": ""})
    sh(". env/bin/activate; vendor-kernel")
    spec = json.loads((root / ".local/share/jupyter/kernels/vendor-my-env/kernel.json").read_text())
    assert Path(spec["argv"][-1]) == root / "my env/bin/python"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("vendor-venv wheels", 1, "did not make it"),
        ("vendor-venv a:b", 1, "cannot contain"),
        ("vendor-venv", 2, "Usage"),
        ("vendor-kernel --venv wheels", 1, "is not an environment"),
        ("vendor-kernel --name ../x", 1, "only letters"),
        ("vendor-lab", 1, "Add jupyterlab"),
        ("pip --quiet install layers", 1, "vendor-venv DIR"),
    ],
)
def test_a_mistake_is_explained(sh, line, status, message):
    assert message in sh(line, status)


def test_the_scripts_are_sound(sh, root):
    (release,) = root.glob("far/images/*/current")
    shellcheck(*release.glob("bin/*"), release / "libexec/start", root / "env/bin/python")


def test_libraries_are_looked_for_in_the_image_s_site_packages_too(sh, root):
    program = "import site; print(*site.getsitepackages(), sep=chr(10))"
    image, environment = (
        sh(f"{python} -c '{program}'").splitlines() for python in ("python", "env/bin/python")
    )
    assert environment == [f"{root}/my env/lib/python3.11/site-packages", *image]


def test_a_kernel_replaces_no_other_kernel_or_directory(sh, root):
    sh("vendor-venv two/venv; vendor-venv three/venv")
    for name in ("two", "three"):
        write_files(root / name / "venv/lib/python3.11/site-packages", {"ipykernel.py": ""})
    kernels = root / "prefix/share/jupyter/kernels"
    write_files(kernels, {"mine/kernel.json": "{}"})
    install = "vendor-kernel --prefix prefix --venv"
    sh(f"{install} two/venv; {install} three/venv; {install} three/venv")
    for name in ("MINE", "vendor-venv"):
        assert "Choose another name" in sh(f"{install} three/venv --name {name}", status=1)
    mine, *specs = (json.loads(path.read_text()) for path in sorted(kernels.glob("*/kernel.json")))
    assert mine == {} and specs[0]["display_name"] != specs[1]["display_name"]
    assert [spec["argv"][-1] for spec in specs] == [
        f"{root}/{name}/venv/bin/python" for name in ("two", "three")
    ]


def test_a_directory_is_no_environment_just_because_it_has_a_dot_orch(sh, root):
    write_files(root / "project", {".orch/notes": "", "bin/python": "mine"})
    assert "did not make it" in sh("vendor-venv project", status=1)


@pytest.mark.parametrize("python", ["python3.11", "python3.10"])
def test_a_failed_move_changes_nothing_and_a_later_one_keeps_every_file(sh, root, python):
    """The environment is made to look as if it came from another image, with this Python."""
    env, gone = root / python, write_wheel(root / "gone", "gone", "1.0")
    sh(f"vendor-venv {python}; {python}/bin/pip install absl==1.5 {gone}")
    gone.unlink()
    (env / "lib/python3.11").rename(env / "lib" / python)
    write_files(env, {".orch/image-packages.txt": "another", f"lib/{python}/site-packages/by_hand.py": ""})

    def state():
        paths = (
            path for path in env.rglob("*") if "previous-" not in path.name and "listed" not in path.name
        )
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before = state()
    assert "stays on its earlier release" in sh(f"vendor-venv {python}", status=1)
    assert state() == before

    (env / "previous-packages.txt").write_text("absl==1.5\n")
    added_since = write_wheel(root / "wheels", "later", "1.0")
    shutil.unpack_archive(added_since, env / "lib" / python / "site-packages", "zip")
    sh(f"vendor-venv {python}")
    assert sh(f"{python}/bin/python -c 'import absl, later; print(absl.version)'") == "1.5\n"
    assert [len(list(env.rglob(name))) for name in ("absl.py", "gone.py", "by_hand.py")] == [1, 1, 1]


def test_a_move_does_not_take_a_namesake_for_a_private_package(sh, root):
    sh("vendor-venv private")
    metadata = "Metadata-Version: 2.1\nName: absl\nVersion: 1.5\n"
    old = {
        "absl.py": "1",
        "absl-1.5.dist-info/METADATA": metadata,
        "absl-1.5.dist-info/RECORD": "absl.py,sha256=x,1",
    }
    (root / "private/lib/python3.11").rename(root / "private/lib/python3.10")
    write_files(root / "private/lib/python3.10/site-packages", old)
    write_files(root / "private", {".orch/image-packages.txt": "another"})
    assert "another package named absl==1.5" in sh("vendor-venv private", status=1)


def test_an_interrupted_move_is_undone_by_the_next(sh, root):
    sh("vendor-venv killed; killed/bin/pip install absl==1.5")
    take = "import pathlib, venv_files; venv_files.Snapshot(pathlib.Path('killed')).take()"
    sh(f'PYTHONPATH=$(echo far/images/*/current/libexec) python -Bc "{take}"; rm killed/lib/*/*/absl.py')
    assert "is being moved" in sh("killed/bin/python -V", status=1)
    assert (
        sh("vendor-venv killed >/dev/null; killed/bin/python -c 'import absl; print(absl.version)'")
        == "1.5\n"
    )
