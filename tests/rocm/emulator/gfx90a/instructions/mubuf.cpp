// MUBUF: memory accesses through a buffer descriptor, which bounds them. memory.h lists the instructions.

#include "memory.h"

namespace {

// The operands are the data or result, a vector index and offset or `off`, the descriptor, and a scalar
// offset.
struct Buffer {
  Lanes<u32> indexes, offsets;
  u8 *base;
  u32 fixed_offset, scalar_offset, stride, records;
  bool is_private, is_structured;
  int data, result;

  Buffer(const Wave &wave, const Instruction &in, Access) {
    const Operand *operands = in.operands + in.operand_count - 3;  // A load into the LDS names no result.
    const u32 *descriptor = wave.sgpr + operands[1].index;
    data = result = in.operands[0].index;
    fixed_offset = in.offset;
    scalar_offset = read_scalar<u32>(wave, operands[2]);
    base = reinterpret_cast<u8 *>(join(descriptor[0], descriptor[1] & 0xffff) + scalar_offset);
    stride = bit_field(descriptor[1], 16, 14);
    records = descriptor[2];
    is_private = bit_field(descriptor[3], 23, 1);
    is_structured = in.idxen && stride;
    const Lanes<u32> *vector = wave.vgpr + operands[0].index;
    if (is_structured) indexes = vector[0];
    offsets = in.offen ? vector[in.idxen] : Lanes<u32>{};
  }

  u8 *at(int lane, u32 more) const {
    // The sum must not wrap around: kernels switch a lane off by giving it the offset -1.
    u64 offset = u64(offsets[lane]) + fixed_offset + more;
    if (is_private) return base + interleave(offset, lane);
    if (is_structured) return indexes[lane] < records ? base + u64(indexes[lane]) * stride + offset : nullptr;
    return offset + scalar_offset < records ? base + offset : nullptr;
  }
};

// With the `lds` modifier, the lanes' values go to consecutive dwords of the LDS, from the address in M0 on.
template <class T>
void load_to_register_or_lds(Wave &wave, const Instruction &in) {
  if (!in.lds) return load<Buffer, T>(wave, in);
  Buffer buffer(wave, in, Access::LOAD);
  for (int lane : LanesOf{wave.exec()}) {
    const T *source = reinterpret_cast<T *>(buffer.at(lane, 0));
    u32 target = u16(wave.sgpr[M0]) + in.offset + 4 * lane;
    if (target < wave.lds_bytes) *reinterpret_cast<u32 *>(wave.lds + target) = source ? *source : 0;
  }
}

}  // namespace

void define_mubuf() {
  define_memory_family<Buffer>("buffer_");
  define("buffer_load_ubyte", load_to_register_or_lds<u8>);
  define("buffer_load_sbyte", load_to_register_or_lds<i8>);
  define("buffer_load_ushort", load_to_register_or_lds<u16>);
  define("buffer_load_sshort", load_to_register_or_lds<i16>);
  define("buffer_load_dword", load_to_register_or_lds<u32>);
  for (auto mnemonic : {"buffer_wbinvl1", "buffer_wbinvl1_vol", "buffer_wbl2", "buffer_invl2"})
    define(mnemonic, do_nothing);
}
