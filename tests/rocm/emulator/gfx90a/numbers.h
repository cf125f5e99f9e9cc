// The ISA's data types, and arithmetic that several encodings share.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;
using f16 = _Float16;
using f32 = float;
using f64 = double;

template <class T>
constexpr bool is_float = std::is_floating_point_v<T> || std::is_same_v<T, f16>;

// The unsigned integer that is as wide as T.
template <class T>
using Bits =
    std::conditional_t<sizeof(T) == 8, u64,
                       std::conditional_t<sizeof(T) == 4, u32, std::conditional_t<sizeof(T) == 2, u16, u8>>>;

// Reinterprets the low bits.
template <class T>
T from_bits(auto bits) {
  return std::bit_cast<T>(Bits<T>(bits));
}

template <class T>
Bits<T> to_bits(T value) {
  return std::bit_cast<Bits<T>>(value);
}

constexpr u64 low_bits(u32 count) { return count < 64 ? (u64(1) << count) - 1 : ~u64(0); }
constexpr u64 join(u32 low, u32 high) { return low | u64(high) << 32; }
constexpr u32 u24(u32 value) { return value & 0xffffff; }
constexpr i32 i24(u32 value) { return i32(value << 8) >> 8; }

// Extracts `width` bits from `offset` on, and extends the sign if T has one.
template <class T>
T bit_field(T value, u32 offset, u32 width) {
  constexpr u32 size = 8 * sizeof(T);
  if (width == 0) return 0;
  u32 unused = width < size ? size - width : 0;
  return T(Bits<T>(value >> offset) << unused) >> unused;
}

template <class T>
T reverse_bits(T value) {
  T reversed = 0;
  for (u32 i = 0; i < 8 * sizeof(T); i++) reversed = reversed << 1 | (value >> i & 1);
  return reversed;
}

// These three return a bit's distance from its end of the value, or -1 if there is no such bit.
i32 lowest_one(auto value) { return value ? std::countr_zero(value) : -1; }
i32 highest_one(auto value) { return value ? std::countl_zero(value) : -1; }
template <class T>
i32 highest_unlike_sign(T value) {
  return highest_one(Bits<T>(value < 0 ? ~value : value));
}

template <class T>
bool sign_bit(T value) {
  return to_bits(value) >> (8 * sizeof(T) - 1);
}

// For floating point, a NaN loses to a number, and -0 is less than +0.
template <class T>
T minimum(T a, T b) {
  if constexpr (is_float<T>) return (a < b) | (b != b) | ((a == b) & sign_bit(a)) ? a : b;
  return a < b ? a : b;
}

template <class T>
T maximum(T a, T b) {
  if constexpr (is_float<T>) return (a > b) | (b != b) | ((a == b) & sign_bit(b)) ? a : b;
  return a > b ? a : b;
}

template <class T>
T median(T a, T b, T c) {
  if (a != a || b != b || c != c) return minimum(minimum(a, b), c);
  return maximum(minimum(a, b), minimum(maximum(a, b), c));
}

// Converts to the nearest value that the integer T can hold. A NaN gives 0.
template <class T, class From>
T saturate(From value) {
  constexpr T low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
  return value != value ? 0 : value <= From(low) ? low : value >= From(high) ? high : T(value);
}

inline f16 fused(f16 a, f16 b, f16 c) { return f16(__builtin_fma(a, b, c)); }
inline f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
inline f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

// Returns value * 2^exponent.
template <class T>
T scale(T value, i32 exponent) {
  return T(__builtin_ldexp(value, exponent));
}
