// VOP3: vector instructions that exist only in the long encoding.

#include "vector.h"

namespace {

int lane_named_by(const Wave &wave, const Operand &operand) {
  return read_scalar<u32>(wave, operand) % LANES;
}

void read_lane(Wave &wave, const Instruction &in) {
  write_scalar(wave, in.operands[0], wave.vgpr[in.operands[1].index][lane_named_by(wave, in.operands[2])]);
}

void write_lane(Wave &wave, const Instruction &in) {
  wave.vgpr[in.operands[0].index][lane_named_by(wave, in.operands[2])] =
      read_scalar<u32>(wave, in.operands[1]);
}

// Adds the number of a mask's bits that belong to lower lanes. The mask is one half, from lane `first` on.
template <int first>
void count_lower_lanes(Wave &wave, const Instruction &in) {
  Source<u32> mask(wave, in.operands[1]), sum(wave, in.operands[2]);
  Result<u32> result;
  for_lanes(wave, [&](int lane) {
    result.set(lane, std::popcount(mask[lane] & low_bits(lane) >> first) + sum[lane]);
  });
  result.write(wave, in);
}

// The operands are the result, the mask of overflows, two factors, and a 64-bit addend.
template <class Factor, class Wide>
void multiply_add_wide(Wave &wave, const Instruction &in) {
  Source<Factor> a(wave, in.operands[2]), b(wave, in.operands[3]);
  Source<Wide> c(wave, in.operands[4]);
  Result<Wide> result;
  Lanes<u32> overflows{};
  for_lanes(wave, [&](int lane) {
    Wide product = Wide(a[lane]) * b[lane], sum = product + c[lane];
    result.set(lane, sum);
    overflows[lane] = (sum < product) != (c[lane] < 0);
  });
  result.write(wave, in);
  write_mask(wave, in.operands[1], overflows);
}

// Each byte of the selector picks one of eight bytes, the sign of one of four words, or a constant.
u32 permute_bytes(u64 bytes, u32 selector) {
  u32 result = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    u8 choice = selector >> shift, byte = choice == 12 ? 0 : 0xff;
    if (choice < 8) byte = bytes >> 8 * choice;
    if (choice >= 8 && choice < 12) byte = bit_field<i64>(bytes, 16 * (choice - 8) + 15, 1);
    result |= u32(byte) << shift;
  }
  return result;
}

// Returns a 53-bit segment of 2/pi, for reducing the argument of a sine. Large arguments skip leading bits.
f64 segment_of_two_over_pi(f64 argument, u32 segment) {
  static constexpr u64 FRACTION[] = {
      0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561, 0xb7246e3a424dd2e0,
      0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41, 0x3991d639835339f4,
      0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7, 0x4f463f669e5fea2d,
      0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab, 0xf0cfbc209af4361d,
  };
  int exponent = bit_field(to_bits(argument), 52, 11),
      first = segment % 32 * 53 + maximum(exponent - 1077, 0);
  u64 bits = 0;
  for (size_t i = first; i < size_t(first + 53); i++) {
    bits = bits << 1 | (i < 8 * sizeof FRACTION ? FRACTION[i / 64] >> (63 - i % 64) & 1 : 0);
  }
  return scale(f64(bits), -53 - first + (exponent >= 1968 ? 128 : 0));
}

// A division is a sequence that starts with v_div_scale and ends with v_div_fixup. The last instruction is
// given the original operands, so here it does the whole division, and nothing needs to be scaled.
template <class T>
void leave_unscaled(Wave &wave, const Instruction &in) {
  compute_lanes<decltype([](T a) { return a; })>(wave, in, Source<T>(wave, in.operands[2]));
  write_scalar(wave, in.operands[1], u64(0));
}

template <class T>
void define_ordering(const std::string &type) {
  define("v_min3_" + type, lanewise([](T a, T b, T c) { return minimum(minimum(a, b), c); }));
  define("v_max3_" + type, lanewise([](T a, T b, T c) { return maximum(maximum(a, b), c); }));
  define("v_med3_" + type, lanewise([](T a, T b, T c) { return median(a, b, c); }));
}

template <class T>
void define_floating(const std::string &type) {
  define("v_fma_" + type, lanewise([](T a, T b, T c) { return fused(a, b, c); }));
  define("v_div_scale_" + type, leave_unscaled<T>);
  define("v_div_fmas_" + type, lanewise([](T a, T b, T c) { return fused(a, b, c); }));
  define("v_div_fixup_" + type, lanewise([](T, T divisor, T dividend) -> T { return dividend / divisor; }));
}

void define_floating_point() {
  define_floating<f16>("f16");
  define_floating<f32>("f32");
  define_floating<f64>("f64");
  define_ordering<f16>("f16");
  define_ordering<f32>("f32");
  define("v_mad_f32", lanewise([](f32 a, f32 b, f32 c) { return a * b + c; }));
  define("v_mul_legacy_f32", lanewise([](f32 a, f32 b) { return a == 0 || b == 0 ? 0 : a * b; }));
  define("v_add_f64", lanewise([](f64 a, f64 b) { return a + b; }));
  define("v_mul_f64", lanewise([](f64 a, f64 b) { return a * b; }));
  define("v_min_f64", lanewise([](f64 a, f64 b) { return minimum(a, b); }));
  define("v_max_f64", lanewise([](f64 a, f64 b) { return maximum(a, b); }));
  define("v_ldexp_f32", lanewise([](f32 a, i32 b) { return scale(a, b); }));
  define("v_ldexp_f64", lanewise([](f64 a, i32 b) { return scale(a, b); }));
  define("v_trig_preop_f64", lanewise([](f64 a, u32 b) { return segment_of_two_over_pi(a, b); }));
  define("v_pack_b32_f16", lanewise([](u16 low, u16 high) { return low | u32(high) << 16; }));
}

void define_integer() {
  define_ordering<i16>("i16");
  define_ordering<u16>("u16");
  define_ordering<i32>("i32");
  define_ordering<u32>("u32");
  define("v_add_i16", saturating<i16>([](auto a, auto b) { return a + b; }));
  define("v_sub_i16", saturating<i16>([](auto a, auto b) { return a - b; }));
  define("v_add_i32", saturating<i32>([](auto a, auto b) { return a + b; }));
  define("v_sub_i32", saturating<i32>([](auto a, auto b) { return a - b; }));
  define("v_add3_u32", lanewise([](u32 a, u32 b, u32 c) { return a + b + c; }));
  define("v_sad_u32", lanewise([](u32 a, u32 b, u32 c) { return maximum(a, b) - minimum(a, b) + c; }));
  define("v_mul_lo_u32", lanewise([](u32 a, u32 b) { return a * b; }));
  define("v_mul_hi_u32", lanewise([](u32 a, u32 b) -> u32 { return u64(a) * b >> 32; }));
  define("v_mul_hi_i32", lanewise([](i32 a, i32 b) -> i32 { return i64(a) * b >> 32; }));
  for (auto mnemonic : {"v_mad_u16", "v_mad_i16", "v_mad_legacy_u16", "v_mad_legacy_i16"}) {
    define(mnemonic, lanewise([](u16 a, u16 b, u16 c) -> u16 { return a * b + c; }));
  }
  define("v_mad_u32_u16", lanewise([](u16 a, u16 b, u32 c) { return u32(a) * b + c; }));
  define("v_mad_i32_i16", lanewise([](i16 a, i16 b, i32 c) { return a * b + c; }));
  define("v_mad_u32_u24", lanewise([](u32 a, u32 b, u32 c) { return u24(a) * u24(b) + c; }));
  define("v_mad_i32_i24", lanewise([](u32 a, u32 b, i32 c) { return i24(a) * i24(b) + c; }));
  define("v_mad_u64_u32", multiply_add_wide<u32, u64>);
  define("v_mad_i64_i32", multiply_add_wide<i32, i64>);
}

void define_bitwise() {
  define("v_lshlrev_b64", lanewise([](u32 count, u64 a) { return a << count % 64; }));
  define("v_lshrrev_b64", lanewise([](u32 count, u64 a) { return a >> count % 64; }));
  define("v_ashrrev_i64", lanewise([](u32 count, i64 a) { return a >> count % 64; }));
  define("v_lshl_add_u32", lanewise([](u32 a, u32 b, u32 c) { return (a << b % 32) + c; }));
  define("v_add_lshl_u32", lanewise([](u32 a, u32 b, u32 c) { return (a + b) << c % 32; }));
  define("v_lshl_or_b32", lanewise([](u32 a, u32 b, u32 c) { return a << b % 32 | c; }));
  define("v_and_or_b32", lanewise([](u32 a, u32 b, u32 c) { return (a & b) | c; }));
  define("v_or3_b32", lanewise([](u32 a, u32 b, u32 c) { return a | b | c; }));
  define("v_xad_u32", lanewise([](u32 a, u32 b, u32 c) { return (a ^ b) + c; }));
  define("v_bfe_u32", lanewise([](u32 a, u32 at, u32 width) { return bit_field(a, at % 32, width % 32); }));
  define("v_bfe_i32", lanewise([](i32 a, u32 at, u32 width) { return bit_field(a, at % 32, width % 32); }));
  define("v_bfi_b32", lanewise([](u32 mask, u32 a, u32 b) { return (mask & a) | (~mask & b); }));
  define("v_bfm_b32", lanewise([](u32 width, u32 at) -> u32 { return low_bits(width % 32) << at % 32; }));
  define("v_alignbit_b32", lanewise([](u32 a, u32 b, u32 c) -> u32 { return join(b, a) >> c % 32; }));
  define("v_alignbyte_b32", lanewise([](u32 a, u32 b, u32 c) -> u32 { return join(b, a) >> c % 4 * 8; }));
  define("v_perm_b32", lanewise([](u32 a, u32 b, u32 c) { return permute_bytes(join(b, a), c); }));
  define("v_bcnt_u32_b32", lanewise([](u32 a, u32 b) { return std::popcount(a) + b; }));
}

}  // namespace

void define_vop3() {
  define_floating_point();
  define_integer();
  define_bitwise();
  define("v_readlane_b32", read_lane);
  define("v_writelane_b32", write_lane);
  define("v_mbcnt_lo_u32_b32", count_lower_lanes<0>);
  define("v_mbcnt_hi_u32_b32", count_lower_lanes<32>);
}
