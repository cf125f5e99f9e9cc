"""The image-against-site rules, as `deploy` and `job` apply them to a built SIF."""

import platform
from dataclasses import replace

from orchestrator.model.artifact import ImageSpec
from orchestrator.sites import Site, compat
from tests.support.delivery import fake_build

CUDA_12 = ImageSpec(versions={"cuda": "12.2"}, vendor="nvidia")


def test_each_rule_warns_before_delivery(tmp_path):
    artifact = replace(fake_build(tmp_path, size=100), compression="zstd")
    site = Site(name="old", cpu="ppc64le", runtime="apptainer", runtime_version="1.3.6", driver="470.82")
    cpu, compression, driver = compat.delivery_warnings(site, CUDA_12, artifact)
    assert platform.machine() in cpu and "old's ppc64le nodes" in cpu
    assert "1.3.6 cannot open a zstd image" in compression
    assert "(470.82) cannot run CUDA 12.2" in driver


def test_a_suitable_site_gets_no_warning(tmp_path):
    artifact = replace(fake_build(tmp_path, size=100), compression="zstd")
    site = Site(name="new", cpu=platform.machine(), runtime="apptainer", runtime_version="1.4", driver="535")
    assert compat.delivery_warnings(site, CUDA_12, artifact) == []


def test_an_amdgpu_version_is_not_compared_with_cuda():
    assert not list(compat.check_driver(Site(name="amd", driver="30.30"), "12.2"))
