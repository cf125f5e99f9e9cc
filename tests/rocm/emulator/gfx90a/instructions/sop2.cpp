// SOP2: scalar instructions with two sources.

#include "scalar.h"

namespace {

// The second source holds the field's offset in its low half, and its width in its high half.
template <class T>
WithScc<T> extract(T value, u32 field) {
  return scc_if_nonzero(bit_field(value, field % (8 * sizeof(T)), bit_field(field, 16, 7)));
}

template <class T>
void define_bitwise(const std::string &type) {
  define("s_and_" + type, scalar([](T a, T b) { return scc_if_nonzero(a & b); }));
  define("s_or_" + type, scalar([](T a, T b) { return scc_if_nonzero(a | b); }));
  define("s_xor_" + type, scalar([](T a, T b) { return scc_if_nonzero(a ^ b); }));
  define("s_andn2_" + type, scalar([](T a, T b) { return scc_if_nonzero(a & ~b); }));
  define("s_orn2_" + type, scalar([](T a, T b) { return scc_if_nonzero(a | ~b); }));
  define("s_nand_" + type, scalar([](T a, T b) { return scc_if_nonzero(~(a & b)); }));
  define("s_nor_" + type, scalar([](T a, T b) { return scc_if_nonzero(~(a | b)); }));
  define("s_xnor_" + type, scalar([](T a, T b) { return scc_if_nonzero(~(a ^ b)); }));
  define("s_cselect_" + type, scalar([](T a, T b, Scc scc) { return scc.set ? a : b; }));
}

}  // namespace

void define_sop2() {
  define("s_add_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>(i64(a) + b); }));
  define("s_sub_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>(i64(a) - b); }));
  define("s_add_i32", scalar([](i32 a, i32 b) { return scc_if_overflow<i32>(i64(a) + b); }));
  define("s_sub_i32", scalar([](i32 a, i32 b) { return scc_if_overflow<i32>(i64(a) - b); }));
  define("s_addc_u32", scalar([](u32 a, u32 b, Scc c) { return scc_if_overflow<u32>(i64(a) + b + c.set); }));
  define("s_subb_u32", scalar([](u32 a, u32 b, Scc c) { return scc_if_overflow<u32>(i64(a) - b - c.set); }));
  define("s_lshl1_add_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>((i64(a) << 1) + b); }));
  define("s_lshl2_add_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>((i64(a) << 2) + b); }));
  define("s_lshl3_add_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>((i64(a) << 3) + b); }));
  define("s_lshl4_add_u32", scalar([](u32 a, u32 b) { return scc_if_overflow<u32>((i64(a) << 4) + b); }));
  define("s_mul_i32", scalar([](u32 a, u32 b) { return a * b; }));
  define("s_mul_hi_u32", scalar([](u32 a, u32 b) -> u32 { return u64(a) * b >> 32; }));
  define("s_mul_hi_i32", scalar([](i32 a, i32 b) -> i32 { return i64(a) * b >> 32; }));
  define("s_min_u32", scalar([](u32 a, u32 b) { return WithScc<u32>{minimum(a, b), a < b}; }));
  define("s_min_i32", scalar([](i32 a, i32 b) { return WithScc<i32>{minimum(a, b), a < b}; }));
  define("s_max_u32", scalar([](u32 a, u32 b) { return WithScc<u32>{maximum(a, b), a > b}; }));
  define("s_max_i32", scalar([](i32 a, i32 b) { return WithScc<i32>{maximum(a, b), a > b}; }));

  define_bitwise<u32>("b32");
  define_bitwise<u64>("b64");
  define("s_lshl_b32", scalar([](u32 a, u32 b) { return scc_if_nonzero(a << b % 32); }));
  define("s_lshl_b64", scalar([](u64 a, u32 b) { return scc_if_nonzero(a << b % 64); }));
  define("s_lshr_b32", scalar([](u32 a, u32 b) { return scc_if_nonzero(a >> b % 32); }));
  define("s_lshr_b64", scalar([](u64 a, u32 b) { return scc_if_nonzero(a >> b % 64); }));
  define("s_ashr_i32", scalar([](i32 a, u32 b) { return scc_if_nonzero(a >> b % 32); }));
  define("s_ashr_i64", scalar([](i64 a, u32 b) { return scc_if_nonzero(a >> b % 64); }));
  define("s_bfe_u32", scalar([](u32 a, u32 field) { return extract(a, field); }));
  define("s_bfe_i32", scalar([](i32 a, u32 field) { return extract(a, field); }));
  define("s_bfe_u64", scalar([](u64 a, u32 field) { return extract(a, field); }));
  define("s_bfe_i64", scalar([](i64 a, u32 field) { return extract(a, field); }));
  define("s_bfm_b32", scalar([](u32 width, u32 at) -> u32 { return low_bits(width % 32) << at % 32; }));
  define("s_bfm_b64", scalar([](u32 width, u32 at) { return low_bits(width % 64) << at % 64; }));
  define("s_pack_ll_b32_b16", scalar([](u32 a, u32 b) { return (a & 0xffff) | b << 16; }));
  define("s_pack_lh_b32_b16", scalar([](u32 a, u32 b) { return (a & 0xffff) | (b & 0xffff0000); }));
  define("s_pack_hh_b32_b16", scalar([](u32 a, u32 b) { return a >> 16 | (b & 0xffff0000); }));
}
