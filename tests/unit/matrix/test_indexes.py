"""Tests how the index settings of uv, Poetry and PDM are read, and that the ignored settings are reported."""

import pytest
from packaging.requirements import Requirement

from orchestrator.errors import InputError
from orchestrator.host.machine import Host
from orchestrator.lock import ignored_settings
from orchestrator.matrix import load
from orchestrator.model import indexes
from orchestrator.model.recipe import Pip
from tests.support.private_index import write_wheel
from tests.support.projects import write_matrix
from tests.support.python_projects import write_files, write_project


@pytest.fixture
def read(tmp_path):
    return lambda **keys: load(write_matrix(tmp_path, a=keys) / "matrix.yaml").variants[0]


def poetry(*sources):
    text = ""
    for name, *priority in map(str.split, sources):
        text += f'[[tool.poetry.source]]\nname = "{name}"\n'
        text += "" if name == "PyPI" else f'url = "https://{name}/"\n'
        text += "".join(f'priority = "{word}"\n' for word in priority)
    return text


PDM = '[[tool.pdm.source]]\nname = "{}"\nurl = "https://a/"\n'


@pytest.mark.parametrize(
    ("more", "options", "tied"),
    [
        (poetry("a"), ["--index-url=https://a/"], {}),
        (poetry("a primary", "b"), ["--extra-index-url=https://a/", "--index-url=https://b/"], {}),
        (poetry("a", "PyPI primary"), ["--extra-index-url=https://a/"], {}),
        (poetry("a", "PyPI supplemental"), ["--index=https://a/"], {}),
        (poetry("b supplemental", "a"), ["--index=https://a/", "--index-url=https://b/"], {}),
        (poetry("a explicit"), [], {}),
        (
            poetry("a explicit") + '[tool.poetry.dependencies]\nsix = {source = "a"}',
            [],
            {"six": "https://a/"},
        ),
        (PDM.format("lab"), ["--extra-index-url=https://a/"], {}),
        (PDM.format("pypi"), ["--index-url=https://a/"], {}),
        (
            PDM.format("lab") + 'include_packages = ["s*"]',
            ["--extra-index-url=https://a/"],
            {"six": "https://a/", "matching s*": "https://a/"},
        ),
        ('[tool.uv.pip]\nextra-index-url = ["https://a/"]', ["--index=https://a/"], {}),
        ('[[tool.uv.index]]\nurl = "wheels"\nformat = "flat"', ["--index=flat+/opt/src/wheels"], {}),
    ],
)
def test_a_private_source_is_never_weaker_than_in_its_own_tool(read, tmp_path, more, options, tied):
    write_project(tmp_path, "app", "six", more=more)
    variant = read(pip=["."])
    assert (list(variant.pip_options), variant.package_indexes, variant.findings) == (options, tied, ())


def test_a_member_has_the_indexes_of_its_workspace_and_a_dependency_has_none(read, tmp_path):
    index = '[[tool.uv.index]]\nurl = "https://{}/"\n'
    write_project(
        tmp_path / "all", "top", more='[tool.uv.workspace]\nmembers = ["app"]\n' + index.format("top")
    )
    sources = '[tool.uv.sources]\nlib = {path = "../../lib"}\n'
    write_project(tmp_path / "all/app", "app", "lib", more=sources + index.format("member"))
    write_project(tmp_path / "lib", "lib", more=index.format("dependency"))
    assert read(pip=["all/app"]).pip_options == ("--index=https://top/",)


def test_a_uv_toml_beside_the_matrix_applies_to_any_packages(read, tmp_path):
    write_files(tmp_path, {"uv.toml": '[[index]]\nurl = "https://a/"'})
    assert (read(pip=["six"]).pip_options, read().pip_options) == (("--index=https://a/",), ())


def test_uvs_settings_are_found_above_the_matrix(tmp_path):
    write_files(tmp_path, {"uv.toml": '[[index]]\nurl = "https://a/"'})
    write_project(tmp_path / "below", "app", "six")
    for pip in (["six"], ["."]):
        (variant,) = load(write_matrix(tmp_path / "below", a={"pip": pip}) / "matrix.yaml").variants
        assert variant.pip_options == ("--index=https://a/",)


def test_poetry_adds_a_path_or_a_repository_to_a_dependency(read, tmp_path):
    write_project(tmp_path / "lib", "lib")
    more = '[tool.poetry.dependencies]\nlib = {path = "lib"}\nsix = {git = "https://a/six", tag = "v1"}'
    write_project(tmp_path, "app", "six", "lib", more=more)
    variant = read(pip=["."])
    assert variant.pip == ("six @ git+https://a/six@v1",)
    assert [project.path for project in variant.projects] == [".", "lib"]


def test_uvs_sources_apply_to_overrides_and_constraints(read, tmp_path):
    more = """
[tool.uv]
override-dependencies = ["six"]
constraint-dependencies = ["idna<9"]
sources = {six = {git = "https://a/six"}, idna = {index = "lab"}}
index = [{name = "lab", url = "https://lab/", explicit = true}]
"""
    write_project(tmp_path, "app", "other", more=more)
    variant = read(pip=["."])
    assert (variant.overrides, variant.package_indexes) == (
        ("six @ git+https://a/six",),
        {"idna": "https://lab/"},
    )


def test_two_logins_for_one_server_are_refused(read, tmp_path, monkeypatch):
    index = '[[index]]\nname = "{0}"\nurl = "https://h/{0}"\n'
    write_files(tmp_path, {"uv.toml": index.format("a") + index.format("b")})
    monkeypatch.setenv("UV_INDEX_A_PASSWORD", "one")
    monkeypatch.setenv("UV_INDEX_B_PASSWORD", "one")
    assert list(read(pip=["six"]).credentials) == ["h"]
    monkeypatch.setenv("UV_INDEX_B_PASSWORD", "two")
    with pytest.raises(InputError, match="different logins"):
        read(pip=["six"])


def test_the_indexes_of_pdms_own_file_and_of_an_exported_project_are_reported(read, tmp_path):
    write_project(tmp_path, "app", "six", more='[[tool.uv.index]]\nurl = "https://a/"\nexplicit = true')
    write_files(tmp_path, {"pdm.toml": '[pypi]\nurl = "https://b/"'})
    assert "pyproject.toml:8: orch ignores this index" in read(pip=["six"]).findings[0].message
    assert "pdm.toml:1: orch ignores this index" in read(pip=["."]).findings[0].message


def test_pip_gets_every_index_in_its_own_form():
    options = ("--index=https://a/", "--index-strategy=unsafe-first-match", "--pre")
    step = Pip("extra", (), options=options, indexes={"six==1": "flat+https://b/"})
    assert indexes.pip_options([step]) == ["--pre", "--extra-index-url=https://a/", "--find-links=https://b/"]


def test_each_image_gets_one_of_the_files_that_a_pylock_lists(read, tmp_path):
    names = [
        f"cp3{minor}-cp3{minor}-manylinux_2_28_{cpu}.whl"
        for minor in (11, 12)
        for cpu in ("x86_64", "aarch64")
    ]
    names += ["cp311-cp311-manylinux2014_x86_64.whl", "cp313-cp313-win_amd64.whl"]
    wheels = ", ".join(f'{{url = "https://h/fast-1-{name}"}}' for name in names)
    text = f'lock-version = "1.0"\n[[packages]]\nname = "fast"\nversion = "1"\nwheels = [{wheels}]\n'
    write_files(tmp_path, {"pylock.toml": text + 'sdist = {url = "https://h/fast-1.tar.gz"}'})
    requirements = list(map(Requirement, read(requirements="pylock.toml").pip))
    for python, cpu, name in (
        ("3.11", "x86_64", "fast-1-cp311-cp311-manylinux2014_x86_64.whl"),
        ("3.12", "aarch64", "fast-1-cp312-cp312-manylinux_2_28_aarch64.whl"),
        ("3.13", "x86_64", "fast-1.tar.gz"),
    ):
        platform = {"python_version": python, "platform_machine": cpu}
        assert [each.url for each in requirements if each.marker.evaluate(platform)] == [f"https://h/{name}"]


PROJECT = '[project]\nname = "app"\ndependencies = ["six"]\n'


@pytest.mark.parametrize(
    ("name", "text", "keys", "place", "words"),
    [
        (
            "pyproject.toml",
            '[tool.uv]\npackage = true\nresolution = "lowest"',
            {},
            6,
            "'resolution'",
        ),
        ("pyproject.toml", '[tool.uv.pip]\nresolution = "lowest"', {}, 5, "'resolution'"),
        ("pyproject.toml", '[tool.uv.extra-build-dependencies]\nsix = ["x"]', {}, 4, "extra-build-dep"),
        (
            "pyproject.toml",
            '[[tool.uv.index]]\nurl = "https://a/"\nexclude-newer = "1d"',
            {},
            6,
            "of an index",
        ),
        ("pyproject.toml", poetry("a supplemental"), {}, 5, "priority of the source 'a'"),
        ("pyproject.toml", "[tool.pdm.resolution]\nallow-prereleases = true", {}, 5, "allow-prereleases"),
        ("pyproject.toml", '[[tool.uv.index]]\nurl = "https://a/"', {"pip": ["six"]}, 5, "this index"),
        ("uv.toml", '# a comment\nprerelease = "allow"', {"pip": ["six"]}, 2, "'prerelease'"),
        ("r.txt", "six\n--prefer-binary", {"requirements": "r.txt"}, 2, "--prefer-binary"),
        ("r.txt", "six==1 --hash=sha512:00", {"requirements": "r.txt"}, 1, "SHA-256"),
        (
            "e.yml",
            "dependencies: [zlib]\nchannel_priority: flexible",
            {"environment": "e.yml"},
            2,
            "priority",
        ),
        ("matrix.yaml", "", {"env": {"PIP_PRE": "1"}, "pip": ["six"]}, 4, "PIP_PRE"),
    ],
)
def test_an_ignored_setting_is_reported_with_its_line(read, tmp_path, name, text, keys, place, words):
    write_files(tmp_path, {name: PROJECT + text if name == "pyproject.toml" else text})
    (finding,) = read(**keys or {"requirements": "pyproject.toml"}).findings
    assert finding.level == "warning" and f"{name}:{place}: " in finding.message and words in finding.message


def test_the_hosts_ignored_settings_are_reported_without_their_values(read, tmp_path):
    write_wheel(tmp_path / "wheels", "six")
    texts = {
        ".config/uv/uv.toml": '#\nfind-links = ["https://me:secret@a/"]\nindex-url = "https://b/"',
        ".pip/pip.conf": "[install]\npre = true",
    }
    environ = {
        "HOME": str(write_files(tmp_path / "home", texts)),
        "UV_EXCLUDE_NEWER": "2024-01-01",
        "PIP_FIND_LINKS": str(tmp_path / "wheels"),
        "PIP_INDEX_URL": "https://mirror/",
        "PIP_NO_INDEX": "false",
        "UV_CACHE_DIR": "/cache",
    }

    def messages(**keys):
        findings = ignored_settings.of_host(read(**keys), Host(environ))
        return [finding.message for finding in findings if not finding.message.startswith("/etc")]

    expected = ("PIP_FIND_LINKS", "UV_EXCLUDE_NEWER", "pip.conf:2: ", "uv.toml:2: ")
    for words, message in zip(expected, messages(pip=["six"]), strict=True):
        assert words in message and "secret" not in message
    assert (len(messages(pip=["idna"])), messages()) == (3, [])
