// SOP1: scalar instructions with one source.

#include "scalar.h"

namespace {

// Saves EXEC in the destination, and sets it to function(source, EXEC).
template <class Function>
Handler save_exec(Function) {
  return [](Wave &wave, const Instruction &in) {
    u64 source = read_scalar<u64>(wave, in.operands[1]), before = wave.exec();
    write_scalar(wave, in.operands[0], before);
    wave.exec() = Function{}(source, before);
    wave.scc() = wave.exec() != 0;
  };
}

void get_pc(Wave &wave, const Instruction &in) { write_scalar(wave, in.operands[0], wave.pc); }
void set_pc(Wave &wave, const Instruction &in) { wave.pc = read_scalar<u64>(wave, in.operands[0]); }

void swap_pc(Wave &wave, const Instruction &in) {
  u64 target = read_scalar<u64>(wave, in.operands[1]);
  get_pc(wave, in);
  wave.pc = target;
}

void set_gpr_index(Wave &wave, const Instruction &in) {
  wave.sgpr[M0] = (wave.sgpr[M0] & ~0xff) | (read_scalar<u32>(wave, in.operands[0]) & 0xff);
}

}  // namespace

void define_sop1() {
  define("s_mov_b32", scalar([](u32 a) { return a; }));
  define("s_mov_b64", scalar([](u64 a) { return a; }));
  define("s_cmov_b32", scalar([](u32 a, u32 old, Scc scc) { return scc.set ? a : old; }));
  define("s_cmov_b64", scalar([](u64 a, u64 old, Scc scc) { return scc.set ? a : old; }));
  define("s_sext_i32_i8", scalar([](u32 a) -> i32 { return i8(a); }));
  define("s_sext_i32_i16", scalar([](u32 a) -> i32 { return i16(a); }));
  define("s_abs_i32", scalar([](i32 a) { return scc_if_nonzero(a < 0 ? -a : a); }));

  define("s_not_b32", scalar([](u32 a) { return scc_if_nonzero(~a); }));
  define("s_not_b64", scalar([](u64 a) { return scc_if_nonzero(~a); }));
  define("s_brev_b32", scalar([](u32 a) { return reverse_bits(a); }));
  define("s_brev_b64", scalar([](u64 a) { return reverse_bits(a); }));
  define("s_bitset0_b32", scalar([](u32 bit, u32 old) { return old & ~(1u << bit % 32); }));
  define("s_bitset1_b32", scalar([](u32 bit, u32 old) { return old | 1u << bit % 32; }));
  define("s_bitset0_b64", scalar([](u32 bit, u64 old) { return old & ~(u64(1) << bit % 64); }));
  define("s_bitset1_b64", scalar([](u32 bit, u64 old) { return old | u64(1) << bit % 64; }));
  define("s_bcnt1_i32_b32", scalar([](u32 a) { return scc_if_nonzero(std::popcount(a)); }));
  define("s_bcnt1_i32_b64", scalar([](u64 a) { return scc_if_nonzero(std::popcount(a)); }));
  define("s_ff1_i32_b32", scalar([](u32 a) { return lowest_one(a); }));
  define("s_ff1_i32_b64", scalar([](u64 a) { return lowest_one(a); }));
  define("s_flbit_i32_b32", scalar([](u32 a) { return highest_one(a); }));
  define("s_flbit_i32_b64", scalar([](u64 a) { return highest_one(a); }));
  define("s_flbit_i32", scalar([](i32 a) { return highest_unlike_sign(a); }));
  define("s_flbit_i32_i64", scalar([](i64 a) { return highest_unlike_sign(a); }));

  define("s_and_saveexec_b64", save_exec([](u64 a, u64 exec) { return a & exec; }));
  define("s_or_saveexec_b64", save_exec([](u64 a, u64 exec) { return a | exec; }));
  define("s_xor_saveexec_b64", save_exec([](u64 a, u64 exec) { return a ^ exec; }));
  define("s_andn2_saveexec_b64", save_exec([](u64 a, u64 exec) { return a & ~exec; }));
  define("s_orn2_saveexec_b64", save_exec([](u64 a, u64 exec) { return a | ~exec; }));

  define("s_getpc_b64", get_pc);
  define("s_setpc_b64", set_pc);
  define("s_swappc_b64", swap_pc);
  define("s_set_gpr_idx_idx", set_gpr_index);
}
