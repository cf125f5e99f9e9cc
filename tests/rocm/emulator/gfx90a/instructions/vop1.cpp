// VOP1: vector instructions with one source.

#include <cmath>
#include <numbers>

#include "vector.h"

namespace {

void read_first_lane(Wave &wave, const Instruction &in) {
  int lane = wave.exec() ? lowest_one(wave.exec()) : 0;
  write_scalar(wave, in.operands[0], Source<u32>(wave, in.operands[1])[lane]);
}

void swap_registers(Wave &wave, const Instruction &in) {
  Lanes<u32> &a = wave.vgpr[in.operands[0].index], &b = wave.vgpr[in.operands[1].index];
  for (int lane : LanesOf{wave.exec()}) std::swap(a[lane], b[lane]);
}

f64 mantissa_of(f64 value) {
  int exponent;
  return std::frexp(value, &exponent);
}

i32 exponent_of(f64 value) { return std::isfinite(value) && value != 0 ? std::ilogb(value) + 1 : 0; }

// The result stays below 1, even where the subtraction rounds up to it.
template <class T>
T fraction(T value) {
  T result = f64(value) - std::floor(f64(value));
  return result == T(1) ? from_bits<T>(to_bits(result) - 1) : result;
}

// The hardware approximates reciprocals, roots, exponentials and logarithms. These are rounded correctly.
// `Wide` is the type that the C library computes them in.
template <class T, class Wide>
void define_floating(const std::string &type) {
  define("v_trunc_" + type, lanewise([](T a) -> T { return std::trunc(Wide(a)); }));
  define("v_floor_" + type, lanewise([](T a) -> T { return std::floor(Wide(a)); }));
  define("v_ceil_" + type, lanewise([](T a) -> T { return std::ceil(Wide(a)); }));
  define("v_rndne_" + type, lanewise([](T a) -> T { return std::nearbyint(Wide(a)); }));
  define("v_fract_" + type, lanewise([](T a) { return fraction(a); }));
  define("v_frexp_mant_" + type, lanewise([](T a) -> T { return mantissa_of(a); }));
  define("v_rcp_" + type, lanewise([](T a) -> T { return 1 / Wide(a); }));
  define("v_sqrt_" + type, lanewise([](T a) -> T { return std::sqrt(Wide(a)); }));
  define("v_rsq_" + type, lanewise([](T a) -> T { return 1 / std::sqrt(f64(a)); }));
  define("v_exp_" + type, lanewise([](T a) -> T { return std::exp2(Wide(a)); }));
  define("v_log_" + type, lanewise([](T a) -> T { return std::log2(Wide(a)); }));
  // Angles are in turns.
  define("v_sin_" + type, lanewise([](T a) -> T { return std::sin(2 * std::numbers::pi * f64(a)); }));
  define("v_cos_" + type, lanewise([](T a) -> T { return std::cos(2 * std::numbers::pi * f64(a)); }));
}

void define_conversions() {
  define("v_cvt_f16_f32", lanewise([](f32 a) { return f16(a); }));
  define("v_cvt_f16_i16", lanewise([](i16 a) { return f16(f32(a)); }));
  define("v_cvt_f16_u16", lanewise([](u16 a) { return f16(f32(a)); }));
  define("v_cvt_f32_f16", lanewise([](f16 a) { return f32(a); }));
  define("v_cvt_f32_f64", lanewise([](f64 a) { return f32(a); }));
  define("v_cvt_f32_i32", lanewise([](i32 a) { return f32(a); }));
  define("v_cvt_f32_u32", lanewise([](u32 a) { return f32(a); }));
  define("v_cvt_f32_ubyte0", lanewise([](u32 a) { return f32(u8(a)); }));
  define("v_cvt_f32_ubyte1", lanewise([](u32 a) { return f32(u8(a >> 8)); }));
  define("v_cvt_f32_ubyte2", lanewise([](u32 a) { return f32(u8(a >> 16)); }));
  define("v_cvt_f32_ubyte3", lanewise([](u32 a) { return f32(u8(a >> 24)); }));
  define("v_cvt_f64_f32", lanewise([](f32 a) { return f64(a); }));
  define("v_cvt_f64_i32", lanewise([](i32 a) { return f64(a); }));
  define("v_cvt_f64_u32", lanewise([](u32 a) { return f64(a); }));
  define("v_cvt_i16_f16", lanewise([](f16 a) { return saturate<i16>(f32(a)); }));
  define("v_cvt_u16_f16", lanewise([](f16 a) { return saturate<u16>(f32(a)); }));
  define("v_cvt_i32_f32", lanewise([](f32 a) { return saturate<i32>(a); }));
  define("v_cvt_u32_f32", lanewise([](f32 a) { return saturate<u32>(a); }));
  define("v_cvt_i32_f64", lanewise([](f64 a) { return saturate<i32>(a); }));
  define("v_cvt_u32_f64", lanewise([](f64 a) { return saturate<u32>(a); }));
}

}  // namespace

void define_vop1() {
  define("v_nop", do_nothing);
  define("v_mov_b32", lanewise([](u32 a) { return a; }));
  define("v_accvgpr_mov_b32", lanewise([](u32 a) { return a; }));
  define("v_readfirstlane_b32", read_first_lane);
  define("v_swap_b32", swap_registers);

  define("v_not_b32", lanewise([](u32 a) { return ~a; }));
  define("v_bfrev_b32", lanewise([](u32 a) { return reverse_bits(a); }));
  define("v_ffbl_b32", lanewise([](u32 a) { return lowest_one(a); }));
  define("v_ffbh_u32", lanewise([](u32 a) { return highest_one(a); }));
  define("v_ffbh_i32", lanewise([](i32 a) { return highest_unlike_sign(a); }));

  define_floating<f16, f32>("f16");
  define_floating<f32, f32>("f32");
  define_floating<f64, f64>("f64");
  define("v_rcp_iflag_f32", lanewise([](f32 a) { return 1 / a; }));
  define("v_frexp_exp_i16_f16", lanewise([](f16 a) -> i16 { return exponent_of(a); }));
  define("v_frexp_exp_i32_f32", lanewise([](f32 a) { return exponent_of(a); }));
  define("v_frexp_exp_i32_f64", lanewise([](f64 a) { return exponent_of(a); }));
  define_conversions();
}
