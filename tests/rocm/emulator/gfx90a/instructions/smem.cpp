// SMEM: loads from memory into scalar registers.

#include <cstring>

#include "scalar.h"

namespace {

// A buffer's descriptor starts with a 48-bit address, so the same code serves both kinds of load.
template <int dwords>
void load(Wave &wave, const Instruction &in) {
  u64 base = read_scalar<u64>(wave, in.operands[1]) & low_bits(48);
  const Operand &offset = in.operands[2];
  u64 address = base + (offset.kind == Operand::SGPR ? wave.sgpr[offset.index] : offset.as_i64) + in.offset;
  memcpy(wave.sgpr + in.operands[0].index, reinterpret_cast<void *>(address & ~u64(3)), 4 * dwords);
}

}  // namespace

void define_smem() {
  for (std::string prefix : {"s_load_", "s_buffer_load_"}) {
    define(prefix + "dword", load<1>);
    define(prefix + "dwordx2", load<2>);
    define(prefix + "dwordx4", load<4>);
    define(prefix + "dwordx8", load<8>);
    define(prefix + "dwordx16", load<16>);
  }
  define("s_dcache_inv", do_nothing);
  define("s_dcache_wb", do_nothing);
}
