// Fetches and runs one wave's instructions. Each is decoded once.

#include "interpreter.h"

#include <cstdio>
#include <cstdlib>
#include <unordered_map>

#include "disassembler.h"
#include "instruction.h"

namespace {

// A wave may be spinning until another wave of its workgroup has written to memory.
constexpr u64 INSTRUCTIONS_PER_TURN = 1 << 16;

// The bits are compared too, because the runtime reuses the addresses of code that it has unloaded.
bool is_at(const Instruction *in, u64 address) {
  return in && in->address == address && in->bits == *reinterpret_cast<u64 *>(address);
}

Instruction *fetch(u64 address) {
  static auto &decoded =
      *new std::unordered_map<u64, Instruction>;  // Kernels may run while the process exits.
  Instruction *in = &decoded[address];
  if (!is_at(in, address)) *in = decode(address);
  return in;
}

// After s_set_gpr_idx_on, M0 holds an offset for vector registers, and which operands it applies to.
[[gnu::noinline]] void run_indexed(Wave &wave, Instruction in) {
  u32 offset = bit_field(wave.sgpr[M0], 0, 8), enabled = bit_field(wave.sgpr[M0], 12, 4);
  for (int i = 0; i < in.operand_count && i < 4; i++) {
    int flag = i == 0 ? 3 : i - 1;  // The flags are for the three sources, and then the destination.
    Operand &operand = in.operands[i];
    if (operand.kind == Operand::VGPR && enabled >> flag & 1)
      operand.index = (operand.index + offset) % DPP_VGPR;
  }
  in.run(wave, in);
}

}  // namespace

u64 run_wave(Wave &wave) {
  static const bool trace = getenv("EMULATOR_TRACE");
  Instruction *in = fetch(wave.pc);
  for (u64 count = 1;; count++) {
    if (trace) fprintf(stderr, "[gfx90a] %lx %s\n", wave.pc, disassemble(wave.pc).text.c_str());
    u64 following = wave.pc += in->size;
    wave.indexing ? run_indexed(wave, *in) : in->run(wave, *in);
    if (wave.state != Wave::RUNNING || count == INSTRUCTIONS_PER_TURN) return count;
    Instruction *&next = in->successors[wave.pc != following];
    if (!is_at(next, wave.pc)) next = fetch(wave.pc);
    in = next;
  }
}
