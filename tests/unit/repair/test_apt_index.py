import pytest

from orchestrator.repair.apt_index import AptIndex

INDEX = AptIndex("""\
usr/bin/dot                                          graphics/graphviz
usr/include/zlib.h                                   libdevel/zlib1g-dev
usr/lib/x86_64-linux-gnu/libGL.so.1                  libs/libgl1
usr/lib/x86_64-linux-gnu/primus/libGL.so.1           utils/primus
usr/lib/x86_64-linux-gnu/libsndfile.so.1             libs/libsndfile1
usr/lib/x86_64-linux-gnu/nvidia/libcuda.so.1         non-free/libs/libcuda1
""")


@pytest.mark.parametrize(
    ("kind", "name", "package"),
    [
        ("library", "libGL.so.1", "libgl1"),
        ("library", "sndfile", "libsndfile1"),
        ("library", "libcuda.so.1", None),
        ("library", "libGL.so.2", None),
        ("program", "dot", "graphviz"),
        ("program", "ot", None),
        ("header", "zlib.h", "zlib1g-dev"),
    ],
)
def test_provider(kind, name, package):
    assert INDEX.provider(kind, name) == package
