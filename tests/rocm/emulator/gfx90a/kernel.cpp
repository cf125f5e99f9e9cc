// Runs a kernel: its workgroups one after another, and the waves of a workgroup in turns.

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <span>
#include <vector>

#include "../dispatch.h"
#include "interpreter.h"

// The code object's description of a kernel.
struct kernel_descriptor {
  u8 sizes[16];
  i64 entry_offset;  // from this descriptor to the first instruction
  u8 others[28];
  // COMPUTE_PGM_RSRC2
  u32 : 1, user_sgpr_count : 5, : 1, wants_group_ids : 3, wants_group_info : 1, : 21;
  // Which values the first scalar registers hold, in this order.
  u16 wants_scratch_buffer : 1, wants_packet : 1, wants_queue : 1, wants_arguments : 1, wants_dispatch_id : 1,
      wants_flat_scratch : 1, wants_scratch_size : 1;
};

namespace {

constexpr u32 MOST_WAVES = 16, LDS_BYTES = 65536, LDS_GRANULE = 512;
constexpr u32 CALL_STACK_BYTES = 16384;  // for each lane, besides what the kernel declares

struct Workgroup {
  u32 id[3], size[3];
  u32 items() const { return size[0] * size[1] * size[2]; }
  u32 waves() const { return (items() + LANES - 1) / LANES; }
};

struct ComputeUnit {
  std::mutex busy;
  Wave waves[MOST_WAVES];
  u8 lds[LDS_BYTES + 16];  // An access that starts within the LDS may end past it.
  std::vector<u8> scratch;
};

void set_scalar_registers(Wave &wave, const dispatch_packet &packet, const void *queue,
                          const Workgroup &group, u32 number) {
  const kernel_descriptor &kernel = *packet.kernel;
  u32 *next = wave.sgpr;
  auto add_pair = [&](u64 value) {
    *next++ = value;
    *next++ = value >> 32;
  };
  if (kernel.wants_scratch_buffer) {
    add_pair(u64(wave.scratch) | u64(1) << 63);  // swizzled
    add_pair(join(UINT32_MAX, 1 << 23));         // of unlimited size, and indexed by lane
  }
  if (kernel.wants_packet) add_pair(u64(&packet));
  if (kernel.wants_queue) add_pair(u64(queue));
  if (kernel.wants_arguments) add_pair(u64(packet.arguments));
  if (kernel.wants_dispatch_id) add_pair(0);
  if (kernel.wants_flat_scratch) add_pair(0);
  if (kernel.wants_scratch_size) *next++ = packet.scratch_bytes;
  next = wave.sgpr + kernel.user_sgpr_count;
  for (int axis = 0; axis < 3; axis++) {
    if (kernel.wants_group_ids >> axis & 1) *next++ = group.id[axis];
  }
  if (kernel.wants_group_info) *next++ = u32(number == 0) << 31 | group.waves();
  *next = 0;  // the wave's offset in the scratch buffer
}

// Activates a lane for each work-item, and packs its three coordinates into v0.
void set_work_items(Wave &wave, const Workgroup &group, u32 number) {
  u32 first = number * LANES, count = minimum<u32>(group.items() - first, LANES);
  u32 x = first % group.size[0], y = first / group.size[0] % group.size[1],
      z = first / group.size[0] / group.size[1];
  for (u32 lane = 0; lane < count; lane++) {
    wave.vgpr[0][lane] = x | y << 10 | z << 20;
    if (++x == group.size[0]) x = 0, y++;
    if (y == group.size[1]) y = 0, z++;
  }
  wave.exec() = low_bits(count);
}

u64 run_to_end(std::span<Wave> waves) {
  u64 instructions = 0;
  for (;;) {
    size_t waiting = 0, ended = 0;
    for (Wave &wave : waves) {
      if (wave.state == Wave::YIELDING) wave.state = Wave::RUNNING;
      if (wave.state == Wave::RUNNING) instructions += run_wave(wave);
      waiting += wave.state == Wave::AT_BARRIER;
      ended += wave.state == Wave::ENDED;
    }
    if (ended == waves.size()) return instructions;
    if (waiting + ended < waves.size()) continue;
    for (Wave &wave : waves) {
      if (wave.state == Wave::AT_BARRIER) wave.state = Wave::RUNNING;
    }
  }
}

u64 run_workgroup(ComputeUnit &unit, const dispatch_packet &packet, const void *queue, Workgroup group) {
  for (int axis = 0; axis < 3; axis++) {
    u32 size = packet.group_size[axis];
    group.size[axis] =
        minimum(size, packet.grid_size[axis] - group.id[axis] * size);  // The last may be short.
  }
  u64 scratch_bytes = u64(packet.scratch_bytes + CALL_STACK_BYTES) * LANES;
  unit.scratch.resize(maximum(unit.scratch.size(), scratch_bytes * group.waves()));
  for (u32 number = 0; number < group.waves(); number++) {
    Wave &wave = unit.waves[number];
    wave.pc = u64(packet.kernel) + packet.kernel->entry_offset;
    wave.state = Wave::RUNNING;
    wave.indexing = false;
    wave.lds = unit.lds;
    wave.lds_bytes = minimum((packet.lds_bytes + LDS_GRANULE - 1) / LDS_GRANULE * LDS_GRANULE, LDS_BYTES);
    wave.scratch = unit.scratch.data() + number * scratch_bytes;
    set_scalar_registers(wave, packet, queue, group, number);
    set_work_items(wave, group, number);
  }
  return run_to_end({unit.waves, group.waves()});
}

}  // namespace

void gfx90a_run_kernel(const dispatch_packet *packet, const void *queue) {
  static ComputeUnit &unit = *new ComputeUnit();  // Kernels may run while the process exits.
  std::lock_guard lock(unit.busy);
  const u32 *grid = packet->grid_size;
  u64 instructions = 0;
  for (u32 z = 0; u64(z) * packet->group_size[2] < grid[2]; z++) {
    for (u32 y = 0; u64(y) * packet->group_size[1] < grid[1]; y++) {
      for (u32 x = 0; u64(x) * packet->group_size[0] < grid[0]; x++) {
        instructions += run_workgroup(unit, *packet, queue, {.id = {x, y, z}});
      }
    }
  }
  if (getenv("EMULATOR_LOG")) {
    fprintf(stderr, "[gfx90a] ran %lu instructions on a grid of %u x %u x %u\n", instructions, grid[0],
            grid[1], grid[2]);
  }
}
