// VOP2: vector instructions with two sources.

#include "vector.h"

namespace {

void select_by_mask(Wave &wave, const Instruction &in) {
  Source<u32> a(wave, in.operands[1]), b(wave, in.operands[2]);
  Lanes<u32> chosen = read_mask(wave, in.operands[3]);
  Result<u32> result;
  for_lanes(wave, [&](int lane) { result.set(lane, a[lane] ^ ((a[lane] ^ b[lane]) & -chosen[lane])); });
  result.write(wave, in);
}

// The operands are the result, the mask of carries out, two sources, and for some the mask of carries in.
template <class Function>
Handler with_carry(Function) {
  return [](Wave &wave, const Instruction &in) {
    Source<u32> a(wave, in.operands[2]), b(wave, in.operands[3]);
    Lanes<u32> carries = in.operand_count == 5 ? read_mask(wave, in.operands[4]) : Lanes<u32>{};
    Result<u32> result;
    for_lanes(wave, [&](int lane) {
      u64 wide = Function{}(a[lane], b[lane], carries[lane]);
      result.set(lane, wide);
      carries[lane] = wide >> 32 & 1;
    });
    result.write(wave, in);
    write_mask(wave, in.operands[1], carries);
  };
}

template <class T>
void define_ordering(const std::string &type) {
  define("v_min_" + type, lanewise([](T a, T b) { return minimum(a, b); }));
  define("v_max_" + type, lanewise([](T a, T b) { return maximum(a, b); }));
}

template <class T>
void define_floating(const std::string &type) {
  define("v_add_" + type, lanewise([](T a, T b) -> T { return a + b; }));
  define("v_sub_" + type, lanewise([](T a, T b) -> T { return a - b; }));
  define("v_subrev_" + type, lanewise([](T a, T b) -> T { return b - a; }));
  define("v_mul_" + type, lanewise([](T a, T b) -> T { return a * b; }));
  // These round the product. The third source is the destination for mac, and a constant is one for the
  // others.
  for (auto name : {"v_mac_", "v_madak_", "v_madmk_"}) {
    define(name + type, lanewise([](T a, T b, T c) -> T { return T(a * b) + c; }));
  }
  define_ordering<T>(type);
}

template <class T>
void define_unsigned(const std::string &type) {
  define("v_add_" + type, saturating<T>([](auto a, auto b) { return a + b; }));
  define("v_sub_" + type, saturating<T>([](auto a, auto b) { return a - b; }));
  define("v_subrev_" + type, saturating<T>([](auto a, auto b) { return b - a; }));
  define_ordering<T>(type);
}

}  // namespace

void define_vop2() {
  define("v_cndmask_b32", select_by_mask);

  define_floating<f16>("f16");
  define_floating<f32>("f32");
  define("v_fmac_f32", lanewise([](f32 a, f32 b, f32 old) { return fused(a, b, old); }));
  define("v_fmac_f64", lanewise([](f64 a, f64 b, f64 old) { return fused(a, b, old); }));
  define("v_ldexp_f16", lanewise([](f16 a, i16 b) { return scale(a, b); }));

  define_unsigned<u16>("u16");
  define_unsigned<u32>("u32");
  define_ordering<i16>("i16");
  define_ordering<i32>("i32");
  define("v_add_co_u32", with_carry([](u64 a, u64 b, u64) { return a + b; }));
  define("v_sub_co_u32", with_carry([](u64 a, u64 b, u64) { return a - b; }));
  define("v_subrev_co_u32", with_carry([](u64 a, u64 b, u64) { return b - a; }));
  define("v_addc_co_u32", with_carry([](u64 a, u64 b, u64 carry) { return a + b + carry; }));
  define("v_subb_co_u32", with_carry([](u64 a, u64 b, u64 borrow) { return a - b - borrow; }));
  define("v_subbrev_co_u32", with_carry([](u64 a, u64 b, u64 borrow) { return b - a - borrow; }));
  define("v_mul_lo_u16", lanewise([](u16 a, u16 b) -> u16 { return a * b; }));
  define("v_mul_u32_u24", lanewise([](u32 a, u32 b) { return u24(a) * u24(b); }));
  define("v_mul_i32_i24", lanewise([](u32 a, u32 b) { return i24(a) * i24(b); }));
  define("v_mul_hi_u32_u24", lanewise([](u32 a, u32 b) -> u32 { return u64(u24(a)) * u24(b) >> 32; }));
  define("v_mul_hi_i32_i24", lanewise([](u32 a, u32 b) -> i32 { return i64(i24(a)) * i24(b) >> 32; }));

  define("v_and_b32", lanewise([](u32 a, u32 b) { return a & b; }));
  define("v_or_b32", lanewise([](u32 a, u32 b) { return a | b; }));
  define("v_xor_b32", lanewise([](u32 a, u32 b) { return a ^ b; }));
  define("v_xnor_b32", lanewise([](u32 a, u32 b) { return ~(a ^ b); }));
  define("v_lshlrev_b16", lanewise([](u16 count, u16 a) -> u16 { return a << count % 16; }));
  define("v_lshrrev_b16", lanewise([](u16 count, u16 a) -> u16 { return a >> count % 16; }));
  define("v_ashrrev_i16", lanewise([](u16 count, i16 a) -> i16 { return a >> count % 16; }));
  define("v_lshlrev_b32", lanewise([](u32 count, u32 a) { return a << count % 32; }));
  define("v_lshrrev_b32", lanewise([](u32 count, u32 a) { return a >> count % 32; }));
  define("v_ashrrev_i32", lanewise([](u32 count, i32 a) { return a >> count % 32; }));
}
