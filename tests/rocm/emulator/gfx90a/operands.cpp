#include "operands.h"

namespace {

u32 part_offset(Part part) {
  return part < Part::WORD_0 ? 8 * int(part) : 16 * (int(part) - int(Part::WORD_0));
}
u32 part_width(Part part) { return part < Part::WORD_0 ? 8 : 16; }

template <class T>
void apply_sign_modifiers(const Operand &operand, T sign, Lanes<T> &lanes) {
  if (!operand.absolute && !operand.negate) return;
  T keep = operand.absolute ? ~sign : ~T(0), flip = operand.negate ? sign : 0;
  for (T &value : lanes.values) value = (value & keep) ^ flip;
}

// Calls visit(lane, its bit of the mask). The compiler can vectorise this with 32-bit halves.
void for_each_bit(u64 mask, auto visit) {
  for (int first = 0; first < LANES; first += 32) {
    u32 half = mask >> first;
#pragma GCC ivdep
    for (int i = 0; i < 32; i++) visit(first + i, half >> i & 1);
  }
}

}  // namespace

void write_active(Wave &wave, int index, const Lanes<u32> &lanes) {
  Lanes<u32> &target = wave.vgpr[index];
  if (wave.exec() == ~u64(0)) {
    target = lanes;
  } else {
    for_each_bit(wave.exec(),
                 [&](int lane, u32 active) { target[lane] ^= (target[lane] ^ lanes[lane]) & -active; });
  }
}

void gather(const Wave &wave, const Operand &operand, u32 scalar, u32 sign, Lanes<u32> &lanes) {
  if (operand.kind == Operand::VGPR) {
    lanes = wave.vgpr[operand.index];
  } else {
    for (u32 &value : lanes.values) value = scalar;
  }
  if (operand.part != Part::DWORD) {
    u32 offset = part_offset(operand.part), width = part_width(operand.part);
    bool extend = operand.sign_extend;
    for (u32 &value : lanes.values)
      value = extend ? bit_field<i32>(value, offset, width) : bit_field(value, offset, width);
  }
  apply_sign_modifiers(operand, sign, lanes);
}

void gather(const Wave &wave, const Operand &operand, u64 scalar, u64 sign, Lanes<u64> &lanes) {
  if (operand.kind == Operand::VGPR) {
    const Lanes<u32> &low = wave.vgpr[operand.index], &high = wave.vgpr[operand.index + 1];
#pragma GCC ivdep
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = join(low[lane], high[lane]);
  } else {
    for (u64 &value : lanes.values) value = scalar;
  }
  apply_sign_modifiers(operand, sign, lanes);
}

void scatter(Wave &wave, const Instruction &in, const Lanes<u32> &lanes) {
  const Operand &destination = in.operands[0];
  const Lanes<u32> &target = wave.vgpr[destination.index];
  if (destination.part == Part::DWORD) return write_active(wave, destination.index, lanes);
  u32 offset = part_offset(destination.part), field = low_bits(part_width(destination.part)) << offset;
  u32 kept = in.preserve ? ~field : 0;
  Lanes<u32> merged;
  for (int lane = 0; lane < LANES; lane++)
    merged[lane] = (lanes[lane] << offset & field) | (target[lane] & kept);
  write_active(wave, destination.index, merged);
}

void scatter(Wave &wave, const Instruction &in, const Lanes<u64> &lanes) {
  Lanes<u32> low, high;
  for (int lane = 0; lane < LANES; lane++) {
    low[lane] = lanes[lane];
    high[lane] = lanes[lane] >> 32;
  }
  write_active(wave, in.operands[0].index, low);
  write_active(wave, in.operands[0].index + 1, high);
}

Lanes<u32> read_mask(const Wave &wave, const Operand &operand) {
  Lanes<u32> flags;
  for_each_bit(read_scalar<u64>(wave, operand), [&](int lane, u32 bit) { flags[lane] = bit; });
  return flags;
}

void write_mask(Wave &wave, const Operand &operand, const Lanes<u32> &flags) {
  u32 low = 0, high = 0;
  for (int i = 0; i < 32; i++) {
    low |= flags[i] << i;
    high |= flags[32 + i] << i;
  }
  write_scalar(wave, operand, join(low, high) & wave.exec());
}
