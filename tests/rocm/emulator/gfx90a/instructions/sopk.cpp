// SOPK: scalar instructions with a 16-bit constant.

#include "../../dispatch.h"
#include "scalar.h"

namespace {

// The constant's sign is extended if T has one.
template <class T, class Function>
Handler compare(Function) {
  return [](Wave &wave, const Instruction &in) {
    wave.scc() = Function{}(read_scalar<T>(wave, in.operands[0]), bit_field<T>(in.bits, 0, 16));
  };
}

template <class T>
void define_comparisons(const std::string &type) {
  define("s_cmpk_eq_" + type, compare<T>([](T a, T k) { return a == k; }));
  define("s_cmpk_lg_" + type, compare<T>([](T a, T k) { return a != k; }));
  define("s_cmpk_lt_" + type, compare<T>([](T a, T k) { return a < k; }));
  define("s_cmpk_le_" + type, compare<T>([](T a, T k) { return a <= k; }));
  define("s_cmpk_gt_" + type, compare<T>([](T a, T k) { return a > k; }));
  define("s_cmpk_ge_" + type, compare<T>([](T a, T k) { return a >= k; }));
}

void call(Wave &wave, const Instruction &in) {
  write_scalar(wave, in.operands[0], wave.pc);
  wave.pc += 4 * in.simm16();
}

// Of the hardware registers, only the one that locates the apertures is modelled. The others read as 0.
void get_hardware_register(Wave &wave, const Instruction &in) {
  constexpr u32 SH_MEM_BASES = 15;
  u32 id = bit_field(in.bits, 0, 6), offset = bit_field(in.bits, 6, 5), width = bit_field(in.bits, 11, 5) + 1;
  u32 value = id == SH_MEM_BASES ? LDS_APERTURE << 16 | SCRATCH_APERTURE : 0;
  write_scalar(wave, in.operands[0], bit_field(value, offset, width));
}

}  // namespace

void define_sopk() {
  define("s_movk_i32", scalar([](i16 k) -> i32 { return k; }));
  define("s_cmovk_i32", scalar([](i16 k, i32 old, Scc scc) -> i32 { return scc.set ? k : old; }));
  define("s_addk_i32", scalar([](i16 k, i32 old) { return scc_if_overflow<i32>(i64(old) + k); }));
  define("s_mulk_i32", scalar([](i16 k, i32 old) { return old * k; }));
  define_comparisons<i32>("i32");
  define_comparisons<u32>("u32");
  define("s_call_b64", call);
  define("s_getreg_b32", get_hardware_register);
  // Kernels use these to change the rounding and denormal modes, which are not modelled.
  define("s_setreg_b32", do_nothing);
  define("s_setreg_imm32_b32", do_nothing);
}
