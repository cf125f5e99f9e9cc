// Reads and writes operands. Vector operands are handled 64 lanes at a time, so that loops vectorise.
#pragma once

#include "instruction.h"

template <class T>
u64 scalar_bits(const Wave &wave, const Operand &operand) {
  if (operand.kind == Operand::SGPR) {
    const u32 *registers = wave.sgpr + operand.index;
    return sizeof(T) == 8 ? join(registers[0], registers[1]) : registers[0];
  }
  if (sizeof(T) == 8) return is_float<T> ? operand.as_f64 : operand.as_i64;
  return sizeof(T) == 4 ? operand.as_32 : operand.as_16;
}

// Reads a scalar register or a constant.
template <class T>
T read_scalar(const Wave &wave, const Operand &operand) {
  return from_bits<T>(scalar_bits<T>(wave, operand));
}

template <class T>
void write_scalar(Wave &wave, const Operand &operand, T value) {
  static_assert(sizeof(T) >= 4);
  reinterpret_cast<T &>(wave.sgpr[operand.index]) = value;
}

// Whatever its type, a lane's value occupies one register or two.
template <class T>
using Register = std::conditional_t<sizeof(T) == 8, u64, u32>;

// Fills `lanes` from any kind of operand, with its modifiers. `scalar` is its value unless it is a VGPR.
void gather(const Wave &wave, const Operand &operand, u32 scalar, u32 sign, Lanes<u32> &lanes);
void gather(const Wave &wave, const Operand &operand, u64 scalar, u64 sign, Lanes<u64> &lanes);

// Writes the active lanes of one vector register.
void write_active(Wave &wave, int index, const Lanes<u32> &lanes);

// Writes the active lanes of the instruction's destination.
void scatter(Wave &wave, const Instruction &in, const Lanes<u32> &lanes);
void scatter(Wave &wave, const Instruction &in, const Lanes<u64> &lanes);

// Converts between a mask and a 0 or 1 in each lane. write_mask clears the bits of inactive lanes.
Lanes<u32> read_mask(const Wave &wave, const Operand &operand);
void write_mask(Wave &wave, const Operand &operand, const Lanes<u32> &flags);

// A source operand as 64 values of type T. It may refer to the register itself, so write results last.
template <class T>
class Source {
 public:
  Source(const Wave &wave, const Operand &operand) {
    if constexpr (sizeof(T) <= 4) {
      if (operand.kind == Operand::VGPR && !operand.is_modified()) {
        lanes_ = &wave.vgpr[operand.index];
        return;
      }
    }
    gather(wave, operand, Register<T>(scalar_bits<T>(wave, operand)), Register<T>(1) << (8 * sizeof(T) - 1),
           copy_);
    lanes_ = &copy_;
  }
  Source(const Source &) = delete;

  T operator[](int lane) const { return from_bits<T>((*lanes_)[lane]); }

 private:
  const Lanes<Register<T>> *lanes_;
  Lanes<Register<T>> copy_;
};

// The `clamp` modifier of a floating-point result. A NaN gives 0.
template <class T>
T clamp_to_unit(T value) {
  return value > T(1) ? T(1) : value > T(0) ? value : T(0);
}

// Collects 64 results of type T, and writes those of the active lanes to the instruction's destination.
template <class T>
class Result {
 public:
  void set(int lane, T value) { lanes_[lane] = to_bits(value); }

  void write(Wave &wave, const Instruction &in) {
    if (in.clamp || in.multiplier != 1) apply_modifiers(in);
    scatter(wave, in, lanes_);
  }

 private:
  [[gnu::noinline]] void apply_modifiers(const Instruction &in) {
    if constexpr (is_float<T>) {
      for (int lane = 0; lane < LANES; lane++) {
        T value = from_bits<T>(lanes_[lane]) * T(in.multiplier);
        set(lane, in.clamp ? clamp_to_unit(value) : value);
      }
    } else {
      unsupported(in, "modifier of an integer result");
    }
  }

  Lanes<Register<T>> lanes_;
};
