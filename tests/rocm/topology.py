"""Writes the sysfs tree in which the amdgpu driver describes one CPU node and one MI250X die."""

CPU, GPU = 0, 1
GPU_ID = 1000  # emulator/driver/driver.h has the same
_FIRST_SIMD = 0x80001100


def write(root, cpus):
    """`root` takes the place of both /sys/class/kfd/kfd and /sys/module/amdgpu."""
    entries = {
        "initstate": "live",
        "version": "6.8.5",
        "topology/generation_id": 1,
        "topology/system_properties": {"platform_oem": 0, "platform_id": 0, "platform_rev": 0},
    }
    for node, contents in ((CPU, _cpu(cpus)), (GPU, _gpu())):
        entries |= {f"topology/nodes/{node}/{name}": value for name, value in contents.items()}
        for name in ("caches", "p2p_links"):
            (root / f"topology/nodes/{node}/{name}").mkdir(parents=True)
    for name, value in entries.items():
        lines = [f"{key} {number}" for key, number in value.items()] if isinstance(value, dict) else [value]
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f"{line}\n" for line in lines))


def _cpu(cpus):
    return {
        "gpu_id": 0,
        "name": "",
        "properties": _node(cpus=cpus, simds=0, caches=0, first_simd=0),
        "io_links/0/properties": _pcie_link(CPU, GPU),
        "mem_banks/0/properties": _memory(heap_type=0, size=16 << 30),
    }


def _gpu():
    return {
        "gpu_id": GPU_ID,
        "name": "aldebaran",
        "properties": {
            **_node(cpus=0, simds=440, caches=2, first_simd=_FIRST_SIMD),
            "max_waves_per_simd": 8,
            "lds_size_in_kb": 64,
            "gds_size_in_kb": 0,
            "num_gws": 64,
            "wave_front_size": 64,
            "array_count": 8,
            "simd_arrays_per_engine": 1,
            "cu_per_simd_array": 14,
            "simd_per_cu": 4,
            "max_slots_scratch_cu": 32,
            "gfx_target_version": 90010,
            "vendor_id": 0x1002,
            "device_id": 0x7408,
            "location_id": 0xC200,
            "domain": 0,
            "drm_render_minor": 128,
            "hive_id": 0,
            "num_sdma_engines": 2,
            "num_sdma_xgmi_engines": 3,
            "num_sdma_queues_per_engine": 8,
            "num_cp_queues": 24,
            "max_engine_clk_fcompute": 1700,
            "local_mem_size": 0,
            "fw_version": 78,
            "capability": 0x247A2280,  # SRAM ECC is on (bit 26), and shared virtual memory is off (bit 27)
            "debug_prop": 470,
            "sdma_fw_version": 8,
            "unique_id": 4243,
            "num_xcc": 1,
        },
        "io_links/0/properties": _pcie_link(GPU, CPU),
        "mem_banks/0/properties": _memory(heap_type=1, size=8 << 30),
        "caches/0/properties": _cache(level=1, kilobytes=16),
        "caches/1/properties": _cache(level=2, kilobytes=8192),
    }


def _node(*, cpus, simds, caches, first_simd):
    return {
        "cpu_cores_count": cpus,
        "simd_count": simds,
        "mem_banks_count": 1,
        "caches_count": caches,
        "p2p_links_count": 0,
        "io_links_count": 1,
        "cpu_core_id_base": 0,
        "simd_id_base": first_simd,
        "max_engine_clk_ccompute": 2000,
    }


def _pcie_link(source, target):
    return {
        "type": 2,
        "version_major": 0,
        "version_minor": 0,
        "node_from": source,
        "node_to": target,
        "weight": 20,
        "min_latency": 0,
        "max_latency": 0,
        "min_bandwidth": 312,
        "max_bandwidth": 64000,
        "recommended_transfer_size": 0,
        "flags": 1,
    }


def _memory(*, heap_type, size):
    return {"heap_type": heap_type, "size_in_bytes": size, "flags": 0, "width": 4096, "mem_clk_max": 1600}


def _cache(*, level, kilobytes):
    return {
        "processor_id_low": _FIRST_SIMD,
        "level": level,
        "size": kilobytes,
        "cache_line_size": 128,
        "cache_lines_per_tag": 1,
        "association": 4,
        "latency": 1,
        "type": 9,
        "sibling_map": "1" + ",0" * 31,
    }
