// A decoded instruction.
#pragma once

#include "wave.h"

// The part of a register that an SDWA or op_sel modifier selects.
enum class Part : u8 { BYTE_0, BYTE_1, BYTE_2, BYTE_3, WORD_0, WORD_1, DWORD };

struct Operand {
  enum Kind : u8 { NONE, VGPR, SGPR, CONSTANT };

  Kind kind = NONE;
  Part part = Part::DWORD;
  bool negate = false, absolute = false, sign_extend = false;
  u16 index = 0, count = 1;  // the first register, and how many there are
  // A constant's bits depend on the type that it is read as.
  u32 as_16 = 0, as_32 = 0;
  u64 as_i64 = 0, as_f64 = 0;

  bool is_modified() const { return part != Part::DWORD || negate || absolute; }
};

struct Instruction;
using Handler = void (*)(Wave &, const Instruction &);

struct Instruction {
  Handler run = nullptr;
  u64 address = 0;
  u64 bits = 0;  // the eight bytes at that address
  u32 size = 0;
  Instruction *successors[2] = {};  // the interpreter's guesses: the next in memory, and a branch's target

  // In the assembler's order, so the destination is first. It is repeated after the last operand, where an
  // instruction that also reads its destination, such as v_fmac_f32, finds it as one more source.
  Operand operands[6];
  int operand_count = 0;

  // What happens to a vector result.
  bool clamp = false;
  bool preserve = false;  // a write to a part of a register keeps the rest
  f32 multiplier = 1;

  // Packed and mixed-precision instructions. Bit n is for source n.
  u8 op_sel = 0, op_sel_hi = 0, neg_lo = 0, neg_hi = 0;

  // Memory instructions.
  i32 offset = 0, offset0 = 0, offset1 = 0;
  bool offen = false, idxen = false, glc = false, lds = false;

  // Matrix instructions.
  u8 cbsz = 0, abid = 0, blgp = 0;

  // For a DPP instruction, `run` moves a source between lanes and then calls this handler.
  struct {
    Handler run = nullptr;
    u16 source = 0, count = 0;
  } dpp;

  i16 simm16() const { return i16(bits); }
};

// decode.cpp. Both abort on what the emulator cannot run, and name the file to extend.
Instruction decode(u64 address);
[[noreturn]] void unsupported(const Instruction &instruction, const char *what, const char *file = nullptr);

// dpp.cpp
void run_with_dpp(Wave &wave, const Instruction &instruction);
