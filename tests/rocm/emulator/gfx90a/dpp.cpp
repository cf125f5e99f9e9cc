// Data-parallel primitives: the _dpp form of an instruction takes its first source from another lane.

#include "instruction.h"

namespace {

enum Control {
  ROW_SHL = 0x100,
  ROW_SHR = 0x110,
  ROW_ROR = 0x120,
  ROW_NEWBCAST = 0x150,  // each plus a count
  WAVE_SHL = 0x130,
  WAVE_ROL = 0x134,
  WAVE_SHR = 0x138,
  WAVE_ROR = 0x13c,
  ROW_MIRROR = 0x140,
  ROW_HALF_MIRROR = 0x141,
  ROW_BCAST15 = 0x142,
  ROW_BCAST31 = 0x143,
};
constexpr int NO_LANE = -1;

// A row is 16 lanes, and a bank is 4 lanes of each row.
int source_lane(int control, int lane) {
  int row = lane & ~15, column = lane & 15, count = control & 15;
  if (control < ROW_SHL) return (lane & ~3) | (control >> 2 * (lane & 3) & 3);  // quad_perm
  switch (control - count) {
    case ROW_SHL:
      return column + count < 16 ? lane + count : NO_LANE;
    case ROW_SHR:
      return column >= count ? lane - count : NO_LANE;
    case ROW_ROR:
      return row | ((column - count) & 15);
    case ROW_NEWBCAST:
      return row | count;
  }
  switch (control) {
    case WAVE_SHL:
      return lane < 63 ? lane + 1 : NO_LANE;
    case WAVE_ROL:
      return (lane + 1) & 63;
    case WAVE_SHR:
      return lane > 0 ? lane - 1 : NO_LANE;
    case WAVE_ROR:
      return (lane - 1) & 63;
    case ROW_MIRROR:
      return lane ^ 15;
    case ROW_HALF_MIRROR:
      return lane ^ 7;
    case ROW_BCAST15:
      return row > 0 ? row - 1 : NO_LANE;
    case ROW_BCAST31:
      return lane >= 32 ? 31 : NO_LANE;
    default:
      return NO_LANE;
  }
}

}  // namespace

void run_with_dpp(Wave &wave, const Instruction &in) {
  int control = bit_field(in.bits, 40, 9), banks = bit_field(in.bits, 56, 4),
      rows = bit_field(in.bits, 60, 4);
  bool missing_is_zero = bit_field(in.bits, 51, 1);  // bound_ctrl; without it, such a lane is not written
  u64 exec = wave.exec(), enabled = 0;
  for (int lane : LanesOf{exec}) {
    int from = source_lane(control, lane);
    bool present = from != NO_LANE && exec >> from & 1;
    for (int i = 0; i < in.dpp.count; i++)
      wave.vgpr[DPP_VGPR + i][lane] = present ? wave.vgpr[in.dpp.source + i][from] : 0;
    if ((present || missing_is_zero) && rows >> lane / 16 & 1 && banks >> lane % 16 / 4 & 1)
      enabled |= u64(1) << lane;
  }
  wave.exec() = enabled;
  in.dpp.run(wave, in);
  wave.exec() = exec;
}
