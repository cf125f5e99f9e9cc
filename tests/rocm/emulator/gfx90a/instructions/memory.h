// Loads, stores and atomics for vector memory, in any address space.
//
// A space is a class that is built from the instruction and the kind of access, and that has:
//   u8 *at(int lane, u32 offset)   where the lane's access lies, or null if it is out of range
//   int data, result               the registers to store from, and to load into
#pragma once

#include "vector.h"

enum class Access { LOAD, STORE, ATOMIC, RETURNING_ATOMIC };

// Which bits of a register a value of 8 or 16 bits occupies. With ECC on, a load clears the other half.
enum class Half { WHOLE, LOW, HIGH };

// Out of range, a load gives 0 and a store does nothing.
template <class T, int count = 1, Half half = Half::WHOLE>
[[gnu::always_inline]] inline void load_lanes(Wave &wave, const auto &space, int first_register,
                                              u32 offset = 0) {
  Lanes<u32> *registers = wave.vgpr + first_register;
  for (int lane : LanesOf{wave.exec()}) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
      const u8 *address = space.at(lane, offset + 4 * i);
      u32 value = address ? *reinterpret_cast<const T *>(address) : 0;
      registers[i][lane] = half == Half::WHOLE ? value : half == Half::LOW ? value & 0xffff : value << 16;
    }
  }
}

template <class T, int count = 1, Half half = Half::WHOLE>
[[gnu::always_inline]] inline void store_lanes(Wave &wave, const auto &space, int first_register,
                                               u32 offset = 0) {
  const Lanes<u32> *registers = wave.vgpr + first_register;
  for (int lane : LanesOf{wave.exec()}) {
#pragma GCC unroll 4
    for (int i = 0; i < count; i++) {
      u8 *address = space.at(lane, offset + 4 * i);
      if (address) *reinterpret_cast<T *>(address) = registers[i][lane] >> (half == Half::HIGH ? 16 : 0);
    }
  }
}

template <class Space, class T, int count = 1, Half half = Half::WHOLE>
void load(Wave &wave, const Instruction &in) {
  Space space(wave, in, Access::LOAD);
  load_lanes<T, count, half>(wave, space, space.result);
}

template <class Space, class T, int count = 1, Half half = Half::WHOLE>
void store(Wave &wave, const Instruction &in) {
  Space space(wave, in, Access::STORE);
  store_lanes<T, count, half>(wave, space, space.data);
}

template <class T>
T read_register(const Wave &wave, int index, int lane) {
  return from_bits<T>(join(wave.vgpr[index][lane], sizeof(T) == 8 ? wave.vgpr[index + 1][lane] : 0));
}

// Replaces memory with update(old value, lane), lane by lane. Only one wave runs at a time, so that is
// atomic.
template <class T>
void update_lanes(Wave &wave, const auto &space, bool returns, auto update) {
  for (int lane : LanesOf{wave.exec()}) {
    T *address = reinterpret_cast<T *>(space.at(lane, 0));
    T old = address ? *address : T(0);
    if (address) *address = update(old, lane);
    for (u32 i = 0; returns && i < sizeof(T) / 4; i++)
      wave.vgpr[space.result + i][lane] = u64(to_bits(old)) >> 32 * i;
  }
}

// The atomic operations, each from the old value and the lane's data.
namespace atomics {
constexpr auto exchange = [](auto, auto data) { return data; };
constexpr auto add = [](auto old, auto data) { return old + data; };
constexpr auto subtract = [](auto old, auto data) { return old - data; };
constexpr auto least = [](auto old, auto data) { return minimum(old, data); };
constexpr auto greatest = [](auto old, auto data) { return maximum(old, data); };
constexpr auto bit_and = [](auto old, auto data) { return old & data; };
constexpr auto bit_or = [](auto old, auto data) { return old | data; };
constexpr auto bit_xor = [](auto old, auto data) { return old ^ data; };
constexpr auto increment = [](auto old, auto limit) { return old >= limit ? 0 : old + 1; };
constexpr auto decrement = [](auto old, auto limit) { return old == 0 || old > limit ? limit : old - 1; };
}  // namespace atomics

// With `glc`, an atomic returns the old value.
template <class Space, class T, class Function>
Handler atomic(Function) {
  return [](Wave &wave, const Instruction &in) {
    Space space(wave, in, in.glc ? Access::RETURNING_ATOMIC : Access::ATOMIC);
    update_lanes<T>(wave, space, in.glc, [&](T old, int lane) {
      return Function{}(old, read_register<T>(wave, space.data, lane));
    });
  };
}

// The data is the new value followed by the expected one.
template <class Space, class T>
void compare_and_swap(Wave &wave, const Instruction &in) {
  Space space(wave, in, in.glc ? Access::RETURNING_ATOMIC : Access::ATOMIC);
  update_lanes<T>(wave, space, in.glc, [&](T old, int lane) {
    return old == read_register<T>(wave, space.data + sizeof(T) / 4, lane)
               ? read_register<T>(wave, space.data, lane)
               : old;
  });
}

template <class Space, class T>
void define_integer_atomics(const std::string &prefix, const char *suffix) {
  using Signed = std::make_signed_t<T>;
  define(prefix + "swap" + suffix, atomic<Space, T>(atomics::exchange));
  define(prefix + "cmpswap" + suffix, compare_and_swap<Space, T>);
  define(prefix + "add" + suffix, atomic<Space, T>(atomics::add));
  define(prefix + "sub" + suffix, atomic<Space, T>(atomics::subtract));
  define(prefix + "smin" + suffix, atomic<Space, Signed>(atomics::least));
  define(prefix + "umin" + suffix, atomic<Space, T>(atomics::least));
  define(prefix + "smax" + suffix, atomic<Space, Signed>(atomics::greatest));
  define(prefix + "umax" + suffix, atomic<Space, T>(atomics::greatest));
  define(prefix + "and" + suffix, atomic<Space, T>(atomics::bit_and));
  define(prefix + "or" + suffix, atomic<Space, T>(atomics::bit_or));
  define(prefix + "xor" + suffix, atomic<Space, T>(atomics::bit_xor));
  define(prefix + "inc" + suffix, atomic<Space, T>(atomics::increment));
  define(prefix + "dec" + suffix, atomic<Space, T>(atomics::decrement));
}

// Defines the instructions that the flat_, global_ and buffer_ families have in common.
template <class Space>
void define_memory_family(const std::string &prefix) {
  define(prefix + "load_ubyte", load<Space, u8>);
  define(prefix + "load_sbyte", load<Space, i8>);
  define(prefix + "load_ushort", load<Space, u16>);
  define(prefix + "load_sshort", load<Space, i16>);
  define(prefix + "load_dword", load<Space, u32>);
  define(prefix + "load_dwordx2", load<Space, u32, 2>);
  define(prefix + "load_dwordx3", load<Space, u32, 3>);
  define(prefix + "load_dwordx4", load<Space, u32, 4>);
  define(prefix + "load_ubyte_d16", load<Space, u8, 1, Half::LOW>);
  define(prefix + "load_ubyte_d16_hi", load<Space, u8, 1, Half::HIGH>);
  define(prefix + "load_short_d16", load<Space, u16, 1, Half::LOW>);
  define(prefix + "load_short_d16_hi", load<Space, u16, 1, Half::HIGH>);

  define(prefix + "store_byte", store<Space, u8>);
  define(prefix + "store_short", store<Space, u16>);
  define(prefix + "store_dword", store<Space, u32>);
  define(prefix + "store_dwordx2", store<Space, u32, 2>);
  define(prefix + "store_dwordx3", store<Space, u32, 3>);
  define(prefix + "store_dwordx4", store<Space, u32, 4>);
  define(prefix + "store_byte_d16_hi", store<Space, u8, 1, Half::HIGH>);
  define(prefix + "store_short_d16_hi", store<Space, u16, 1, Half::HIGH>);

  define_integer_atomics<Space, u32>(prefix + "atomic_", "");
  define_integer_atomics<Space, u64>(prefix + "atomic_", "_x2");
  define(prefix + "atomic_add_f32", atomic<Space, f32>(atomics::add));
  define(prefix + "atomic_add_f64", atomic<Space, f64>(atomics::add));
  define(prefix + "atomic_min_f64", atomic<Space, f64>(atomics::least));
  define(prefix + "atomic_max_f64", atomic<Space, f64>(atomics::greatest));
}
