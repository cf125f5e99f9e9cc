"""One recipe full of awkward text gives one image, whoever builds it."""

import json
import os

import pytest
from spython.main.parse.parsers import SingularityParser

from tests.support import projects
from tests.support.projects import differences, docker, listing

ENV = {
    "SPACES": "  two  words ",
    "QUOTES": """it's "quoted" \\ and \\n \\""",
    "DOLLARS": "$HOME ${HOME} $(id) `id` $$ $",
    "BRACES": "{{ word }} {{{ x }}} {{.Id}}",
    "SIGNS": "%post # no comment; a&b|c <<EOF * ~ ! \tend",
    "ACCENTS": "café 日本語",
    "EMPTY": "",
    "PATH": "/opt/my tools:$PATH:/opt/last",
    "FRESH_PATH": "/opt/only:${FRESH_PATH}",
}
SEEN = {**ENV, "FRESH_PATH": "/opt/only"}
SEEN["PATH"] = "/opt/my tools:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/last"
LABELS = {
    "spaces": "a  b c",
    "quotes": """it's "so" \\ $HOME `id`""",
    "braces": "{{ word }} stays",
    "hash": "# and %post, a # b",
    "org.example/accents": "café",
    "empty": "",
}
HEREDOC = "%post\n  %files\nBootstrap: docker\n# a comment\n\n  {{ word }} $HOME 'a' \"b\" \\\n\ttab\n"
RUN = [
    "mkdir -p /opt/out && cd /opt/out && LEAK=1 && export LEAK",
    'echo "$PWD ${LEAK:-none} $(umask)" > /opt/out/own-shell',
    f"cat > /opt/out/heredoc <<'EOF'\n{HEREDOC}EOF",
    "printf '%s\\n' " + " ".join(f'"${name}"' for name in ENV) + " > /opt/out/build-variables",
    "echo kept > /tmp/between-steps; rm -f /tmp/orch-parity-*",
    "cat /tmp/between-steps > /opt/out/tmp; ls -A /tmp >> /opt/out/tmp",
    "[ -f '/opt/my app/a file.txt' ] && echo copied-first > /opt/out/order",
    "echo ends in a backslash > /opt/out/backslash \\\\",
    "# only a comment",
    "exit 0",
    ". /.orch/build-env",  # The files that it may read are optional, and absent here.
    "rm -r /usr/share/doc /etc/issue && mkdir /usr/share/doc && echo new > /usr/share/doc/new",
]


@pytest.fixture(scope="module")
def project(tmp_path_factory, base):
    directory = tmp_path_factory.mktemp("parity") / "my project é"
    (directory / "src dir/empty").mkdir(parents=True)
    (directory / "src dir/a file.txt").write_text("text\n")
    (directory / "src dir/.hidden").write_text("hidden\n")
    (directory / "src dir/tool").write_text("#!/bin/sh\n")
    (directory / "src dir/tool").chmod(0o750)
    (directory / "src dir/link").symlink_to("a file.txt")
    (directory / "src dir/dangling").symlink_to("/nowhere")
    for name in ("odd [1]*$x 'q'.txt", "odd 1 decoy$x 'q'.txt", "{{ name }}"):
        (directory / name).write_text(name)
    (directory / "plain/sub").mkdir(parents=True)
    (directory / "plain/sub/.tool").write_text("#!/bin/sh\n")
    (directory / "plain/sub/.tool").chmod(0o750)
    copy = {
        "plain": "/opt/plain",
        "src dir": "/opt/my app",
        "./src dir/": "/usr/local",
        "odd [1]*$x 'q'.txt": '/opt/new/$HOME "deep"/renamed',
        "{{ name }}": "/opt/",
        "src dir/tool": "/usr/local/bin",
    }
    keys = {"copy": copy, "env": ENV, "run": RUN, "labels": LABELS}
    return projects.write_matrix(directory, base, awkward=keys)


@pytest.fixture(scope="module")
def own(project, orch, tmp_path_factory):
    sif = orch("build", "--no-test", "--json", cwd=project).results[0]["artifact"]
    return sif, projects.unsquash(sif, tmp_path_factory.mktemp("own") / "root")


def variables(text):
    found = dict(entry.split("=", 1) for entry in text.split("\0") if entry)
    return {name: found.get(name) for name in ENV}


def assert_sif_is_right(apptainer, sif):
    assert variables(projects.in_sif(apptainer, sif, "env", "-0")) == SEEN
    assert projects.sif_labels(apptainer, sif).items() >= LABELS.items()


def assert_docker_image_is_right(dockerd, tag, own_root, tmp_path):
    assert (
        differences(listing(own_root), listing(projects.docker_files(dockerd, tag, tmp_path / "root"))) == {}
    )
    assert variables(docker(dockerd, "run", "--rm", "--network=none", tag, "env", "-0")) == SEEN
    assert json.loads(docker(dockerd, "inspect", tag))[0]["Config"]["Labels"].items() >= LABELS.items()


def test_orchs_own_image_holds_what_was_written(own, apptainer136):
    sif, root = own
    out = {path.name: path.read_text() for path in (root / "opt/out").iterdir()}
    assert out == {
        "own-shell": "/ none 0022\n",
        "heredoc": HEREDOC,
        "build-variables": "".join(f"{value}\n" for value in SEEN.values()),
        "tmp": "kept\nbetween-steps\n",
        "order": "copied-first\n",
        "backslash": "ends in a backslash \\\n",
    }
    assert os.readlink(root / "opt/my app/link") == "a file.txt"
    assert (root / "usr/local/.hidden").exists()
    assert (root / "usr/local/bin/tool").stat().st_mode & 0o777 == 0o755
    assert (root / 'opt/new/$HOME "deep"/renamed').read_text() == "odd [1]*$x 'q'.txt"
    assert not (root / ".orch").exists()
    assert_sif_is_right(apptainer136, sif)


@pytest.mark.parametrize("version", ["apptainer", "apptainer136"])
def test_stock_apptainer_builds_the_same(version, request, project, own, tmp_path):
    apptainer = request.getfixturevalue(version)
    on_the_host = f"/tmp/orch-parity-{os.getpid()}"
    os.mknod(on_the_host)
    try:
        root = projects.stock_apptainer_build(apptainer, project, "awkward", tmp_path / "root", "--sandbox")
    finally:
        os.unlink(on_the_host)  # fails if the build has removed it
    assert differences(listing(own[1]), listing(root)) == {}
    assert_sif_is_right(apptainer, root)
    for name in ("runscript", "runscript.help"):
        stock, ours = ((tree / ".singularity.d" / name).read_text().split() for tree in (root, own[1]))
        assert stock == ours


def test_stock_docker_builds_the_same(project, own, dockerd, tmp_path):
    options = ["--network=host", "--file=containers/awkward/Dockerfile", "--tag=stock-awkward"]
    docker(dockerd, "build", *options, ".", cwd=project)
    assert_docker_image_is_right(dockerd, "stock-awkward", own[1], tmp_path)


@pytest.mark.stacks
def test_a_standalone_directory_builds_the_same(project, own, orch, dockerd, apptainer136, tmp_path):
    orch("render", f"--standalone={tmp_path / 'written'}", cwd=project)
    moved = (tmp_path / "written").rename(tmp_path / "moved")
    docker(dockerd, "build", "--network=host", "--tag=standalone", ".", cwd=moved)
    assert_docker_image_is_right(dockerd, "standalone", own[1], tmp_path)
    root = projects.stock_apptainer_build(apptainer136, moved, None, tmp_path / "sandbox", "--sandbox")
    assert differences(listing(own[1]), listing(root)) == {}


def test_orchs_docker_engine_and_its_export_build_the_same(
    project, own, orch, dockerd, apptainer136, tmp_path
):
    words = ("build", "--engine=docker", "--sif", "--no-test", "--json")
    sif = orch(*words, cwd=project, env={"DOCKER_HOST": dockerd}).results[0]["artifact"]
    assert_docker_image_is_right(dockerd, "orch/awkward:awkward", own[1], tmp_path)
    assert differences(listing(own[1]), listing(projects.unsquash(sif, tmp_path / "sif"))) == {}
    assert_sif_is_right(apptainer136, sif)


@pytest.mark.parametrize("setting", [{"ORCH_OVERLAY": "0"}, {"ORCH_PACKER": "mksquashfs"}])
def test_the_fallbacks_build_the_same(setting, project, own, orch, tmp_path):
    sif = orch("build", "--no-cache", "--no-test", "--json", cwd=project, env=setting).results[0]["artifact"]
    assert differences(listing(own[1]), listing(projects.unsquash(sif, tmp_path / "root"))) == {}


def test_another_parser_reads_the_def(orch, tmp_path):
    projects.write_matrix(tmp_path, plain={"run": ["echo one"], "env": {"A": "b"}})
    path = orch("render", "--json", cwd=tmp_path).results[0]["definition"]
    (stage,) = SingularityParser(path).recipe.values()
    assert stage.fromHeader == "{{ base }}"
    assert "echo one" in [line.strip() for line in stage.install]
    assert [line.strip() for line in stage.environ] == ["A=b"]
