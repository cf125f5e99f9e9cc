// FLAT and GLOBAL: memory accesses by 64-bit address. memory.h lists the instructions.

#include "../../dispatch.h"
#include "memory.h"

namespace {

// No address is out of range here. A wrong one, even null, crashes the process, as it would fault on a GPU.
u8 *unchecked(u64 address) {
  if (!address) __builtin_trap();
  return reinterpret_cast<u8 *>(address);
}

// The operands are any result, the address, any data, and a scalar base address or `off`.
struct Global {
  Lanes<u64> addresses;
  int data, result;

  Global(const Wave &wave, const Instruction &in, Access access) {
    const Operand *address = in.operands + (access == Access::LOAD || access == Access::RETURNING_ATOMIC);
    result = in.operands[0].index;
    data = address[1].index;
    const Operand &last = in.operands[in.operand_count - 1];
    bool has_base = last.kind == Operand::SGPR;
    u64 base = (has_base ? read_scalar<u64>(wave, last) : 0) + in.offset;
    const Lanes<u32> &low = wave.vgpr[address->index], &high = wave.vgpr[address->index + 1];
    for (int lane = 0; lane < LANES; lane++)
      addresses[lane] = base + join(low[lane], has_base ? 0 : high[lane]);
  }

  u8 *at(int lane, u32 offset) const { return unchecked(addresses[lane] + offset); }
};

// A flat address may also point into the LDS, or into the lane's private memory.
struct Flat : Global {
  u8 *lds, *scratch;

  Flat(const Wave &wave, const Instruction &in, Access access)
      : Global(wave, in, access), lds(wave.lds), scratch(wave.scratch) {}

  u8 *at(int lane, u32 offset) const {
    u64 address = addresses[lane] + offset;
    switch (address >> APERTURE_SHIFT) {
      case LDS_APERTURE:
        return lds + u32(address);
      case SCRATCH_APERTURE:
        return scratch + interleave(address, lane);
      default:
        return unchecked(address);
    }
  }
};

}  // namespace

void define_flat() {
  define_memory_family<Flat>("flat_");
  define_memory_family<Global>("global_");
}
