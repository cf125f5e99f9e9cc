// SOPP: branches, barriers and other program control.

#include <cstdio>
#include <cstdlib>

#include "../table.h"

namespace {

template <class Condition>
Handler branch_if(Condition) {
  return [](Wave &wave, const Instruction &in) {
    if (Condition{}(wave)) wave.pc += 4 * in.simm16();
  };
}

template <Wave::State state>
void enter(Wave &wave, const Instruction &) {
  wave.state = state;
}

void trap(Wave &, const Instruction &in) {
  fprintf(stderr, "[gfx90a] the kernel stopped itself with s_trap %d\n", in.simm16());
  abort();
}

}  // namespace

void define_sopp() {
  define("s_branch", branch_if([](Wave &) { return true; }));
  define("s_cbranch_scc0", branch_if([](Wave &wave) { return !wave.scc(); }));
  define("s_cbranch_scc1", branch_if([](Wave &wave) { return wave.scc(); }));
  define("s_cbranch_vccz", branch_if([](Wave &wave) { return !wave.vcc(); }));
  define("s_cbranch_vccnz", branch_if([](Wave &wave) { return wave.vcc(); }));
  define("s_cbranch_execz", branch_if([](Wave &wave) { return !wave.exec(); }));
  define("s_cbranch_execnz", branch_if([](Wave &wave) { return wave.exec(); }));

  define("s_endpgm", enter<Wave::ENDED>);
  define("s_barrier", enter<Wave::AT_BARRIER>);
  define("s_sleep", enter<Wave::YIELDING>);
  define("s_trap", trap);
  define("s_set_gpr_idx_off", [](Wave &wave, const Instruction &) { wave.indexing = false; });

  for (auto mnemonic : {"s_nop", "s_waitcnt", "s_setprio", "s_sendmsg", "s_icache_inv"})
    define(mnemonic, do_nothing);
}
