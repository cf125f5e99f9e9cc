"""Steps that stress the file system give the image that stock Apptainer gives, or the build says why not."""

import os
import shutil
import subprocess

import pytest

from orchestrator.images.sif import container
from tests.support import projects
from tests.support.programs import need_root

SHOW = "sh -c 'stat -c \"%n %a\" /opt/closed/* /opt/closed/d/*; getcap /opt/able'"
SETXATTR = "perl -e 'syscall(188, @ARGV, length $ARGV[2], 0) == 0 or die $!'"
RUN = [
    "mkdir -p /root && chmod 700 /root;"
    "cd /opt && for n in written mode moved removed relinked; do echo 1 >$n; ln $n $n-2; done;"
    "mkdir -p /opt/d/sub /opt/closed/d && touch /opt/d/sub/f /opt/closed/d/f",
    "cd /opt/closed && for m in 000 200 111; do echo $m >$m; chmod $m $m; done && chmod 0 d d/f;"
    "touch reopened gone 'a \"b\" #\\' && chmod 0 reopened gone a*",
    "cp /bin/true /opt/able && setcap cap_net_raw+ep /opt/able;"
    f"{SETXATTR} /opt/able user.origin here && {SETXATTR} /opt/closed user.note 'a directory'",
    """perl -e 'socket(S, 1, 1, 0); bind(S, pack("S a*", 1, "/opt/socket")) or die $!'""",
    "echo 'export FROM_90=1 BOTH=step' >>/.singularity.d/env/90-environment.sh;"
    "echo 'export FROM_91=1 LAST=step' >>$APPTAINER_ENVIRONMENT; echo 'from.step a b' >>$APPTAINER_LABELS",
    'echo "${FROM_90:-unset} ${FROM_91:-unset}" >/opt/during;'
    "chmod 400 /opt/closed/reopened; rm /opt/closed/gone; touch /opt/closed/200 /opt/closed/d/g",
    "echo 2 >>/opt/written",
    "chmod 700 /opt/mode",
    "ln /opt/relinked /opt/relinked-3",
    """perl -e 'rename("/opt/d", "/opt/e") or print "$!\\n"'""",
    "mv /opt/moved /opt/moved-3; rm /opt/removed",
    f"ls /opt >/opt/names; {SHOW} >/opt/seen",
]
VARIABLES = 'echo "$FROM_90 $FROM_91 $BOTH $LAST"'


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need_root("to unpack files with their capabilities")
    directory = tmp_path_factory.mktemp("files")
    programs = ("perl", "setcap", "getcap", "stat", "touch", "grep", "umount", "xargs", "rmdir")
    base = projects.tiny_base(tmp_path_factory.mktemp("base"), programs)
    (directory / "private/sub").mkdir(parents=True)
    for name, mode in (("sub/data", 0o600), ("tool", 0o700), ("../single", 0o600)):
        (directory / "private" / name).touch(mode)
    for name in ("private", "private/sub"):
        (directory / name).chmod(0o700)
    copy = {"private": "/opt/private", "single": "/opt/single"}
    keys = {"copy": copy, "env": {"BOTH": "matrix", "LAST": "matrix"}, "run": RUN}
    return projects.write_matrix(directory, base, files=keys)


def described(sif, directory):
    """Return each path's type, mode, content, other names and extended attributes."""
    root = projects.unsquash(sif, directory)
    found, first_names = projects.listing(root), {}
    for name in sorted(found):
        if not (path := root / name).is_symlink():
            xattrs = {key: os.getxattr(path, key) for key in os.listxattr(path)}
            found[name] += (first_names.setdefault(path.stat().st_ino, name), xattrs)
    return found


@pytest.fixture(scope="module")
def stock(project, orch, apptainer, tmp_path_factory):
    directory = tmp_path_factory.mktemp("stock")
    orch("render", cwd=project)
    options = ["--mksquashfs-args=-comp zstd -Xcompression-level 1"]
    sif = projects.stock_apptainer_build(apptainer, project, "files", directory / "stock.sif", *options)
    assert projects.in_sif(apptainer, sif, "sh", "-c", VARIABLES) == "1 1 matrix step\n"
    assert projects.sif_labels(apptainer, sif)["from.step"] == "a b"
    return described(sif, directory / "root")


@pytest.fixture
def build(project, orch, host, tmp_path):
    """Build with umask 077, in a new cache whose directories are setgid and have a default ACL."""
    home = tmp_path / "home"
    home.mkdir()
    home.chmod(0o2770)
    group_writable = "02000000" "01000700ffffffff" "04000700ffffffff" "20000000ffffffff"  # fmt: skip
    os.setxattr(home, "system.posix_acl_default", bytes.fromhex(group_writable))
    (home / "tools").symlink_to(host.home / "tools")

    def run(*words, **env):
        done = orch(
            "build", "--no-test", "--json", *words, cwd=project, env={"ORCH_HOME": home, **env}, umask=0o077
        )
        return done.results[0]["artifact"], done.stderr

    yield run
    shutil.rmtree(home)


def test_the_oracle_holds_what_the_steps_made(stock):
    assert stock["opt/written-2"] == stock["opt/written"]
    assert [stock[f"opt/closed/{name}"][0] for name in ("000", "200", "111", "d", "reopened")] == [
        *("----------", "--w-------", "---x--x--x", "d---------", "-r--------")
    ]
    assert stock["opt/able"][3].keys() == {"security.capability", "user.origin"}
    assert (stock["opt/socket"][0][0], "opt/e/sub/f" in stock) == ("s", True)
    assert [
        stock[f"opt/{name}"][0] for name in ("private/sub", "private/sub/data", "private/tool", "single")
    ] == [*("drwxr-xr-x", "-rw-r--r--", "-rwxr-xr-x", "-rw-r--r--")]


@pytest.mark.parametrize("overlay", ["1", "0"])
def test_orch_builds_the_same(overlay, build, stock, apptainer136, tmp_path):
    sif, notes = build("--force", ORCH_OVERLAY=overlay)
    assert projects.differences(stock, described(sif, tmp_path / "root")) == {}
    assert projects.in_sif(apptainer136, sif, "sh", "-c", VARIABLES) == "1 1 matrix step\n"
    assert projects.sif_labels(apptainer136, sif)["from.step"] == "a b"
    # Only the steps that need it run twice. After a removal without an overlay, no step uses one.
    assert notes.count("run again without an overlay") == (4 if overlay == "1" else 0), notes

    sif, notes = build("--force", ORCH_PACKER="mksquashfs")
    assert projects.differences(stock, described(sif, tmp_path / "other")).keys() == {
        "opt/able",
        "opt/closed",
    }
    assert "/opt/able loses its extended attributes" in notes


@pytest.mark.stacks
def test_under_a_kernel_mount_a_user_reads_the_copies_and_attributes(build, tmp_path):
    sif, _ = build("--force")
    script = """mount -o ro,loop,offset="$2" "$1" /mnt && cd /mnt/opt && getcap able &&
        setpriv --reuid=nobody --regid=nogroup --clear-groups cat private/sub/data single"""
    argv = ["unshare", "--mount", "sh", "-c", script, "sh", sif, str(container.read(sif).primary.offset)]
    assert subprocess.check_output(argv, text=True) == "able cap_net_raw=ep\n"


@pytest.mark.stacks
def test_docker_reports_what_it_cannot_keep(build, stock, dockerd, apptainer136, tmp_path):
    sif, notes = build("--force", "--engine=docker", "--sif", DOCKER_HOST=dockerd)
    different = projects.differences(stock, described(sif, tmp_path / "root")).keys()
    unlinked = {f"opt/{name}" for name in ("written-2", "mode-2", "relinked-2", "moved-3")}
    not_renamed = {f"opt/{top}{rest}" for top in "de" for rest in ("", "/sub", "/sub/f")} | {"opt/names"}
    assert different <= {*unlinked, *not_renamed, "opt/socket", "opt/able", "opt/closed"}
    assert ("opt/written-2" in different) == ("/opt/written has other hard links" in notes)
    assert ("opt/e" in different) == ("cannot rename a directory" in notes)
    assert "/opt/socket is a socket" in notes
    assert "takes effect only in a SIF" in notes
    assert projects.in_sif(apptainer136, sif, "getcap", "/opt/able") == "/opt/able cap_net_raw=ep\n"
    assert projects.in_sif(apptainer136, sif, "sh", "-c", VARIABLES) == "1 1 matrix step\n"


@pytest.mark.parametrize("engine", ["apptainer", "docker"])
def test_what_ends_with_a_step_is_reported(engine, orch, tiny, dockerd, tmp_path):
    run = [
        "sleep 600 >/dev/null 2>&1 &",
        "echo s >/dev/shm/keep",
        "sleep 0 & wait; : >/dev/shm/a; rm /dev/shm/a",
    ]
    projects.write_matrix(tmp_path, tiny, leftovers={"run": run})
    words = ("build", "--no-test", "--no-cache", f"--engine={engine}")
    done = orch(*words, cwd=tmp_path, env={"DOCKER_HOST": dockerd})
    job, file = (line for line in done.stderr.splitlines() if "note: step" in line)
    assert "'run sleep 600" in job
    assert "background processes end with it" in job
    assert "/dev/shm/keep is removed when the step ends" in file


@pytest.mark.stacks
def test_a_sif_as_a_base_keeps_its_links_and_modes(build, orch, tmp_path):
    sif, _ = build("--force")
    projects.write_matrix(tmp_path, second={"base": sif, "run": ["echo 3 >>/opt/written"]})
    second = orch("build", "--no-test", "--json", cwd=tmp_path).results[0]["artifact"]
    assert projects.text_in(second, "opt/written-2") == "1\n2\n3\n"
    assert described(second, tmp_path / "root")["opt/closed/111"][0] == "---x--x--x"


@pytest.mark.stacks
def test_stock_docker_makes_private_files_readable_too(project, tiny, orch, dockerd, stock, tmp_path):
    shutil.copytree(project / "private", tmp_path / "private")
    projects.write_matrix(tmp_path, tiny, private={"copy": {"private": "/opt/private"}})
    orch("render", cwd=tmp_path)
    options = ["--network=host", "--file=containers/private/Dockerfile", "--tag=stock-private"]
    projects.docker(dockerd, "build", *options, ".", cwd=tmp_path)
    root = projects.docker_files(dockerd, "stock-private", tmp_path / "root")
    found = {name: entry for name, entry in projects.listing(root).items() if name.startswith("opt/private")}
    assert found == {name: entry[:2] for name, entry in stock.items() if name.startswith("opt/private")}
