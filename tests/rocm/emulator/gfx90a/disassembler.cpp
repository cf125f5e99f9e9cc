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

}  // namespace

Disassembly disassemble(u64 address) {
  static const Comgr comgr;
  Disassembly result;
  if (comgr.disassemble(comgr.handle, address, &result, &result.size) != 0) result.size = 0;
  return result;
}
