// Turns machine code into assembly with ROCm's own comgr library, so the emulator needs no opcode numbers.

#include "disassembler.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr u64 LONGEST_INSTRUCTION = 8;

u64 read_memory(u64 from, char *to, u64 size, void *) {
  size = minimum(size, LONGEST_INSTRUCTION);
  memcpy(to, reinterpret_cast<void *>(from), size);
  return size;
}

void keep_text(const char *text, void *result) {
  static_cast<Disassembly *>(result)->text = text + strspn(text, " \t");
}
void ignore_address(u64, void *) {}

struct Comgr {
  u64 handle = 0;
  int (*disassemble)(u64 handle, u64 address, void *result, u64 *size);

  Comgr() {
    void *library = dlopen("libamd_comgr.so.3", RTLD_NOW);
    if (!library) {
      fprintf(stderr, "[gfx90a] cannot disassemble: %s\n", dlerror());
      abort();
    }
    using Create =
        int (*)(const char *, decltype(read_memory), decltype(keep_text), decltype(ignore_address), u64 *);
    auto create = Create(dlsym(library, "amd_comgr_create_disassembly_info"));
    create("amdgcn-amd-amdhsa--gfx90a", read_memory, keep_text, ignore_address, &handle);
    disassemble = decltype(disassemble)(dlsym(library, "amd_comgr_disassemble_instruction"));
  }
};

Disassembly ask_comgr(u64 address) {
  static const Comgr comgr;
  Disassembly result;
  if (comgr.disassemble(comgr.handle, address, &result, &result.size) != 0) result.size = 0;
  return result;
}

// LLVM 21 rejects the VOP3 form of v_cmpx unless its destination is EXEC, yet rocBLAS has others. One bit of
// the opcode turns it into v_cmp, which LLVM accepts.
Disassembly disassemble_cmpx(u64 bits) {
  constexpr u64 VOP3 = 0b110100, WRITES_EXEC = 0x10, FIRST_COMPARISON = 0x20, LAST_COMPARISON = 0xff;
  u64 opcode = bit_field(bits, 16, 10);
  if (bit_field(bits, 26, 6) != VOP3 || opcode < FIRST_COMPARISON || opcode > LAST_COMPARISON) return {};
  bits &= ~(WRITES_EXEC << 16);
  Disassembly result = ask_comgr(u64(&bits));
  if (result.size) result.text.insert(strlen("v_cmp"), "x");
  return result;
}

}  // namespace

Disassembly disassemble(u64 address) {
  Disassembly result = ask_comgr(address);
  return result.size ? result : disassemble_cmpx(*reinterpret_cast<u64 *>(address));
}
