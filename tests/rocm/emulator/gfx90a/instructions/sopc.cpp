// SOPC: scalar comparisons, which set SCC.

#include "scalar.h"

namespace {

template <class T, class Function>
Handler compare(Function) {
  return [](Wave &wave, const Instruction &in) {
    wave.scc() = Function{}(read_scalar<T>(wave, in.operands[0]), read_scalar<T>(wave, in.operands[1]));
  };
}

template <class T>
void define_comparisons(const std::string &type) {
  define("s_cmp_eq_" + type, compare<T>([](T a, T b) { return a == b; }));
  define("s_cmp_lg_" + type, compare<T>([](T a, T b) { return a != b; }));
  define("s_cmp_lt_" + type, compare<T>([](T a, T b) { return a < b; }));
  define("s_cmp_le_" + type, compare<T>([](T a, T b) { return a <= b; }));
  define("s_cmp_gt_" + type, compare<T>([](T a, T b) { return a > b; }));
  define("s_cmp_ge_" + type, compare<T>([](T a, T b) { return a >= b; }));
}

// interpreter.cpp applies the index.
void start_indexing(Wave &wave, const Instruction &in) {
  u32 offset = read_scalar<u32>(wave, in.operands[0]) & 0xff, operands = bit_field(in.bits, 8, 4);
  wave.sgpr[M0] = (wave.sgpr[M0] & ~0xf0ff) | operands << 12 | offset;
  wave.indexing = true;
}

}  // namespace

void define_sopc() {
  define_comparisons<i32>("i32");
  define_comparisons<u32>("u32");
  define_comparisons<u64>("u64");
  define("s_bitcmp0_b32", compare<u32>([](u32 a, u32 bit) { return !(a >> bit % 32 & 1); }));
  define("s_bitcmp1_b32", compare<u32>([](u32 a, u32 bit) { return a >> bit % 32 & 1; }));
  define("s_bitcmp0_b64", compare<u64>([](u64 a, u64 bit) { return !(a >> bit % 64 & 1); }));
  define("s_bitcmp1_b64", compare<u64>([](u64 a, u64 bit) { return a >> bit % 64 & 1; }));
  define("s_set_gpr_idx_on", start_indexing);
}
