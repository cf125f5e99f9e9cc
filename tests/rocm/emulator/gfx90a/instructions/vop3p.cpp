// VOP3P: instructions on pairs of values, and those that mix 16-bit and 32-bit sources.

#include "vector.h"

namespace {

// Returns the low or high half of source `number` in every lane.
template <class T>
Lanes<T> half_of(const Wave &wave, const Instruction &in, int number, bool high, bool negate) {
  Operand operand = in.operands[1 + number];
  operand.negate = negate;
  if (sizeof(T) == 2) {
    operand.part = high ? Part::WORD_1 : Part::WORD_0;
  } else if (high) {
    operand.index++;
    operand.as_32 = 0;  // A constant fills only the low half.
  }
  Source<T> source(wave, operand);
  Lanes<T> values;
  for (int lane = 0; lane < LANES; lane++) values[lane] = source[lane];
  return values;
}

template <class Function, class T, int... numbers>
void run_packed(Wave &wave, const Instruction &in) {
  auto compute = [&](u8 selected, u8 negated) {
    const Lanes<T> sources[] = {
        half_of<T>(wave, in, numbers, selected >> numbers & 1, negated >> numbers & 1)...};
    Lanes<T> values;
    for (int lane = 0; lane < LANES; lane++) values[lane] = Function{}(sources[numbers][lane]...);
    if (in.clamp) {
      if (!is_float<T>) unsupported(in, "modifier of an integer result");
      for (T &value : values.values) value = clamp_to_unit(value);
    }
    return values;
  };
  Lanes<T> low = compute(in.op_sel, in.neg_lo), high = compute(in.op_sel_hi, in.neg_hi);
  if constexpr (sizeof(T) == 4) {
    write_active(wave, in.operands[0].index, std::bit_cast<Lanes<u32>>(low));
    write_active(wave, in.operands[0].index + 1, std::bit_cast<Lanes<u32>>(high));
  } else {
    Lanes<u32> pairs;
    for (int lane = 0; lane < LANES; lane++)
      pairs[lane] = to_bits(low[lane]) | u32(to_bits(high[lane])) << 16;
    scatter(wave, in, pairs);
  }
}

template <class Function, class Value, class T>
Handler packed_handler(Value (*)(T, T)) {
  return run_packed<Function, T, 0, 1>;
}

template <class Function, class Value, class T>
Handler packed_handler(Value (*)(T, T, T)) {
  return run_packed<Function, T, 0, 1, 2>;
}

// The function computes one half. op_sel picks its sources for the low half, and op_sel_hi for the high half.
template <class Function>
Handler packed(Function function) {
  return packed_handler<Function>(+function);
}

// The low half comes from the first source, and the high half from the second.
void move_pair(Wave &wave, const Instruction &in) {
  Lanes<u32> halves[2];
  for (int i : {0, 1}) {
    bool high = in.op_sel >> i & 1 && in.operands[1 + i].kind != Operand::CONSTANT;
    halves[i] = half_of<u32>(wave, in, i, high, false);
  }
  for (int i : {0, 1}) write_active(wave, in.operands[0].index + i, halves[i]);
}

// op_sel_hi says that a source has 16 bits, and op_sel then picks its half.
Lanes<f32> mixed_source(const Wave &wave, const Instruction &in, int number) {
  Operand operand = in.operands[1 + number];
  bool narrow = in.op_sel_hi >> number & 1;
  if (narrow && in.op_sel >> number & 1) operand.part = Part::WORD_1;
  Source<f16> as_narrow(wave, operand);
  Source<f32> as_wide(wave, operand);
  Lanes<f32> values;
  for (int lane = 0; lane < LANES; lane++) values[lane] = narrow ? f32(as_narrow[lane]) : as_wide[lane];
  return values;
}

template <class T, Part part>
void fused_mixed(Wave &wave, const Instruction &in) {
  Lanes<f32> a = mixed_source(wave, in, 0), b = mixed_source(wave, in, 1), c = mixed_source(wave, in, 2);
  Result<T> result;
  for_lanes(wave, [&](int lane) { result.set(lane, T(fused(a[lane], b[lane], c[lane]))); });
  Instruction to_part = in;
  to_part.operands[0].part = part;
  to_part.preserve = true;
  result.write(wave, to_part);
}

template <class T>
void define_floating(const std::string &type) {
  define("v_pk_add_" + type, packed([](T a, T b) { return a + b; }));
  define("v_pk_mul_" + type, packed([](T a, T b) { return a * b; }));
  define("v_pk_fma_" + type, packed([](T a, T b, T c) { return fused(a, b, c); }));
}

template <class T>
void define_ordering(const std::string &type) {
  define("v_pk_min_" + type, packed([](T a, T b) { return minimum(a, b); }));
  define("v_pk_max_" + type, packed([](T a, T b) { return maximum(a, b); }));
}

template <class T>
void define_integer(const std::string &type) {
  define("v_pk_add_" + type, packed([](T a, T b) { return a + b; }));
  define("v_pk_sub_" + type, packed([](T a, T b) { return a - b; }));
  define("v_pk_mad_" + type, packed([](T a, T b, T c) { return a * b + c; }));
  define_ordering<T>(type);
}

}  // namespace

void define_vop3p() {
  define_floating<f16>("f16");
  define_floating<f32>("f32");
  define_ordering<f16>("f16");
  define_integer<i16>("i16");
  define_integer<u16>("u16");
  define("v_pk_mul_lo_u16", packed([](u16 a, u16 b) { return a * b; }));
  define("v_pk_lshlrev_b16", packed([](u16 count, u16 a) { return a << count % 16; }));
  define("v_pk_lshrrev_b16", packed([](u16 count, u16 a) { return a >> count % 16; }));
  define("v_pk_ashrrev_i16", packed([](i16 count, i16 a) { return a >> (count & 15); }));
  define("v_pk_mov_b32", move_pair);

  define("v_fma_mix_f32", fused_mixed<f32, Part::DWORD>);
  define("v_fma_mixlo_f16", fused_mixed<f16, Part::WORD_0>);
  define("v_fma_mixhi_f16", fused_mixed<f16, Part::WORD_1>);
}
