#pragma once

#include <string>

#include "numbers.h"

struct Disassembly {
  std::string text;
  u64 size = 0;  // 0 if the bytes are not an instruction
};

Disassembly disassemble(u64 address);
