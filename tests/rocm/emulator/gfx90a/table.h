// The table from mnemonics to handlers. Each file in instructions/ adds one encoding's instructions to it.
#pragma once

#include <string>

#include "instruction.h"

// The mnemonic has no suffix for its form: v_add_f32 also serves v_add_f32_e32, _e64, _sdwa and _dpp.
void define(const char *mnemonic, Handler handler);
inline void define(const std::string &mnemonic, Handler handler) { define(mnemonic.c_str(), handler); }

// Returns null for an unknown mnemonic.
Handler find_handler(const std::string &mnemonic);

// Returns the file that defines the instructions of this one's encoding.
const char *file_for(const Instruction &instruction);

// For waits, hints and cache control: the emulator finishes each instruction before it starts the next.
inline void do_nothing(Wave &, const Instruction &) {}

void define_sop1();
void define_sop2();
void define_sopc();
void define_sopk();
void define_sopp();
void define_smem();
void define_vop1();
void define_vop2();
void define_vop3();
void define_vop3p();
void define_vopc();
void define_mfma();
void define_ds();
void define_flat();
void define_mubuf();
