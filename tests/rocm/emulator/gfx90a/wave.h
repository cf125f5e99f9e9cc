// The state of a wavefront: 64 lanes that run one instruction stream.
#pragma once

#include "numbers.h"

constexpr int LANES = 64;

// One value for each lane.
template <class T>
struct alignas(32) Lanes {
  T values[LANES];
  T &operator[](int lane) { return values[lane]; }
  const T &operator[](int lane) const { return values[lane]; }
};

// Scalar registers that have names. The ISA gives these numbers, except for SCC's.
enum { FLAT_SCRATCH = 102, VCC = 106, M0 = 124, EXEC = 126, SCC = 128, SGPR_COUNT = 130 };
// The accumulation registers follow the ordinary ones. The last pair holds a DPP instruction's moved source.
enum { FIRST_AGPR = 256, DPP_VGPR = 512, VGPR_COUNT = 514 };

struct Wave {
  enum State { RUNNING, YIELDING, AT_BARRIER, ENDED };

  Lanes<u32> vgpr[VGPR_COUNT];
  u32 sgpr[SGPR_COUNT];
  u64 pc;  // while an instruction runs, the address of the next one
  State state;
  bool indexing;  // between s_set_gpr_idx_on and s_set_gpr_idx_off
  u8 *lds;
  u32 lds_bytes;
  u8 *scratch;

  u64 &exec() { return reinterpret_cast<u64 &>(sgpr[EXEC]); }
  u64 &vcc() { return reinterpret_cast<u64 &>(sgpr[VCC]); }
  u32 &scc() { return sgpr[SCC]; }
};

// Iterates over the lanes of a mask: for (int lane : LanesOf{wave.exec()}).
struct LanesOf {
  u64 mask;
  LanesOf begin() const { return *this; }
  LanesOf end() const { return {0}; }
  bool operator==(const LanesOf &) const = default;
  int operator*() const { return __builtin_ctzll(mask); }
  void operator++() { mask &= mask - 1; }
};

// Private memory interleaves the lanes, a dword at a time.
constexpr u64 interleave(u32 offset, int lane) { return u64(offset / 4) * 4 * LANES + lane * 4 + offset % 4; }
