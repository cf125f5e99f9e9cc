#include "table.h"

#include <unordered_map>

namespace {

// It is never destroyed, because kernels may still run while the process exits.
auto &handlers() {
  static auto &table = *new std::unordered_map<std::string, Handler>;
  return table;
}

const char *vop3_file(u32 opcode) {
  // Instructions of the short encodings also have a VOP3 form.
  if (opcode < 0x100) return "instructions/vopc.cpp";
  if (opcode < 0x140) return "instructions/vop2.cpp";
  if (opcode < 0x1c0) return "instructions/vop1.cpp";
  if (opcode < 0x380) return "instructions/vop3.cpp";
  return opcode < 0x3c0 ? "instructions/vop3p.cpp" : "instructions/mfma.cpp";
}

}  // namespace

void define(const char *mnemonic, Handler handler) { handlers()[mnemonic] = handler; }

Handler find_handler(const std::string &mnemonic) {
  if (handlers().empty()) {
    for (auto define_encoding : {define_sop1, define_sop2, define_sopc, define_sopk, define_sopp, define_smem,
                                 define_vop1, define_vop2, define_vop3, define_vop3p, define_vopc,
                                 define_mfma, define_ds, define_flat, define_mubuf}) {
      define_encoding();
    }
  }
  auto found = handlers().find(mnemonic);
  return found == handlers().end() ? nullptr : found->second;
}

const char *file_for(const Instruction &instruction) {
  u32 word = instruction.bits;
  auto starts_with = [&](u32 prefix, int length) { return word >> (32 - length) == prefix; };
  if (starts_with(0b0111111, 7)) return "instructions/vop1.cpp";
  if (starts_with(0b0111110, 7)) return "instructions/vopc.cpp";
  if (starts_with(0b0, 1)) return "instructions/vop2.cpp";
  if (starts_with(0b101111101, 9)) return "instructions/sop1.cpp";
  if (starts_with(0b101111110, 9)) return "instructions/sopc.cpp";
  if (starts_with(0b101111111, 9)) return "instructions/sopp.cpp";
  if (starts_with(0b1011, 4)) return "instructions/sopk.cpp";
  if (starts_with(0b10, 2)) return "instructions/sop2.cpp";
  if (starts_with(0b110000, 6)) return "instructions/smem.cpp";
  if (starts_with(0b110100, 6)) return vop3_file(word >> 16 & 0x3ff);
  if (starts_with(0b110110, 6)) return "instructions/ds.cpp";
  if (starts_with(0b110111, 6)) return "instructions/flat.cpp";
  if (starts_with(0b111000, 6)) return "instructions/mubuf.cpp";
  return "table.cpp";  // an encoding with no file yet
}
