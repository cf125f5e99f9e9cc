// DS: accesses to the local data share (LDS), which a workgroup has in common, and exchanges between lanes.

#include "memory.h"

namespace {

// The operands are any result, the address, and up to two for data.
struct Lds {
  Lanes<u32> addresses;
  u8 *base;
  u32 size;
  int data, second_data, result;

  Lds(const Wave &wave, const Instruction &in, Access access) : base(wave.lds), size(wave.lds_bytes) {
    const Operand *address = in.operands + (access == Access::LOAD || access == Access::RETURNING_ATOMIC);
    result = in.operands[0].index;
    data = address[1].index;
    second_data = address[2].index;
    for (int lane = 0; lane < LANES; lane++) addresses[lane] = wave.vgpr[address->index][lane] + in.offset;
  }

  u8 *at(int lane, u32 offset) const {
    u32 address = addresses[lane] + offset;
    return address < size ? base + address : nullptr;
  }
};

// These two access two places. Their offsets count in units of `stride` values.
template <int dwords, int stride>
void read_two(Wave &wave, const Instruction &in) {
  Lds lds(wave, in, Access::LOAD);
  load_lanes<u32, dwords>(wave, lds, lds.result, in.offset0 * stride * dwords * 4);
  load_lanes<u32, dwords>(wave, lds, lds.result + dwords, in.offset1 * stride * dwords * 4);
}

template <int dwords, int stride>
void write_two(Wave &wave, const Instruction &in) {
  Lds lds(wave, in, Access::STORE);
  store_lanes<u32, dwords>(wave, lds, lds.data, in.offset0 * stride * dwords * 4);
  store_lanes<u32, dwords>(wave, lds, lds.second_data, in.offset1 * stride * dwords * 4);
}

template <class T, class Function, Access access>
void update(Wave &wave, const Instruction &in) {
  Lds lds(wave, in, access);
  update_lanes<T>(wave, lds, access == Access::RETURNING_ATOMIC, [&](T old, int lane) {
    T data = read_register<T>(wave, lds.data, lane);
    if constexpr (std::is_invocable_v<Function, T, T>) {
      return Function{}(old, data);
    } else {
      return Function{}(old, data, read_register<T>(wave, lds.second_data, lane));
    }
  });
}

// Defines ds_NAME_TYPE, and ds_NAME_rtn_TYPE, which returns the old value.
template <class T, class Function>
void define_atomic(const std::string &name, const std::string &type, Function) {
  define("ds_" + name + "_" + type, update<T, Function, Access::ATOMIC>);
  define("ds_" + name + "_rtn_" + type, update<T, Function, Access::RETURNING_ATOMIC>);
}

template <class T, class Float>
void define_atomics(const std::string &bits) {
  using Signed = std::make_signed_t<T>;
  define_atomic<T>("add", "u" + bits, atomics::add);
  define_atomic<T>("sub", "u" + bits, atomics::subtract);
  define_atomic<T>("inc", "u" + bits, atomics::increment);
  define_atomic<T>("dec", "u" + bits, atomics::decrement);
  define_atomic<T>("min", "u" + bits, atomics::least);
  define_atomic<T>("max", "u" + bits, atomics::greatest);
  define_atomic<Signed>("min", "i" + bits, atomics::least);
  define_atomic<Signed>("max", "i" + bits, atomics::greatest);
  define_atomic<Float>("add", "f" + bits, atomics::add);
  define_atomic<Float>("min", "f" + bits, atomics::least);
  define_atomic<Float>("max", "f" + bits, atomics::greatest);
  define_atomic<T>("and", "b" + bits, atomics::bit_and);
  define_atomic<T>("or", "b" + bits, atomics::bit_or);
  define_atomic<T>("xor", "b" + bits, atomics::bit_xor);
  define_atomic<T>("wrxchg", "b" + bits, atomics::exchange);
  define_atomic<T>("cmpst", "b" + bits,
                   [](T old, T expected, T data) { return old == expected ? data : old; });
}

// Each lane takes `values` from the lane that source_of(lane) names, or 0 if that lane is inactive.
void pull(Wave &wave, const Instruction &in, const Operand &values, auto source_of) {
  Lanes<u32> result;
  for (int lane = 0; lane < LANES; lane++) {
    int from = source_of(lane);
    result[lane] = wave.exec() >> from & 1 ? wave.vgpr[values.index][from] : 0;
  }
  scatter(wave, in, result);
}

int addressed_lane(const Wave &wave, const Instruction &in, int lane) {
  return (wave.vgpr[in.operands[1].index][lane] + in.offset) / 4 % LANES;
}

void permute_backward(Wave &wave, const Instruction &in) {
  pull(wave, in, in.operands[2], [&](int lane) { return addressed_lane(wave, in, lane); });
}

void permute_forward(Wave &wave, const Instruction &in) {
  Lanes<u32> result{};
  for (int lane : LanesOf{wave.exec()})
    result[addressed_lane(wave, in, lane)] = wave.vgpr[in.operands[2].index][lane];
  scatter(wave, in, result);
}

// The pattern either permutes each four lanes, or gives and, or and xor masks for lane numbers within
// each 32.
void swizzle(Wave &wave, const Instruction &in) {
  u32 pattern = u16(in.bits);
  if (pattern >= 0xc000) unsupported(in, "swizzle mode");
  pull(wave, in, in.operands[1], [&](u32 lane) {
    if (pattern >> 15) return (lane & ~3) | bit_field(pattern, 2 * (lane & 3), 2);
    u32 within = ((lane & bit_field(pattern, 0, 5)) | bit_field(pattern, 5, 5)) ^ bit_field(pattern, 10, 5);
    return (lane & 32) | within;
  });
}

}  // namespace

void define_ds() {
  define("ds_read_u8", load<Lds, u8>);
  define("ds_read_i8", load<Lds, i8>);
  define("ds_read_u16", load<Lds, u16>);
  define("ds_read_i16", load<Lds, i16>);
  define("ds_read_b32", load<Lds, u32>);
  define("ds_read_b64", load<Lds, u32, 2>);
  define("ds_read_b96", load<Lds, u32, 3>);
  define("ds_read_b128", load<Lds, u32, 4>);
  define("ds_read_u8_d16", load<Lds, u8, 1, Half::LOW>);
  define("ds_read_u8_d16_hi", load<Lds, u8, 1, Half::HIGH>);
  define("ds_read_u16_d16", load<Lds, u16, 1, Half::LOW>);
  define("ds_read_u16_d16_hi", load<Lds, u16, 1, Half::HIGH>);
  define("ds_read2_b32", read_two<1, 1>);
  define("ds_read2_b64", read_two<2, 1>);
  define("ds_read2st64_b32", read_two<1, 64>);
  define("ds_read2st64_b64", read_two<2, 64>);

  define("ds_write_b8", store<Lds, u8>);
  define("ds_write_b16", store<Lds, u16>);
  define("ds_write_b32", store<Lds, u32>);
  define("ds_write_b64", store<Lds, u32, 2>);
  define("ds_write_b96", store<Lds, u32, 3>);
  define("ds_write_b128", store<Lds, u32, 4>);
  define("ds_write_b8_d16_hi", store<Lds, u8, 1, Half::HIGH>);
  define("ds_write_b16_d16_hi", store<Lds, u16, 1, Half::HIGH>);
  define("ds_write2_b32", write_two<1, 1>);
  define("ds_write2_b64", write_two<2, 1>);
  define("ds_write2st64_b32", write_two<1, 64>);
  define("ds_write2st64_b64", write_two<2, 64>);

  define_atomics<u32, f32>("32");
  define_atomics<u64, f64>("64");

  define("ds_bpermute_b32", permute_backward);
  define("ds_permute_b32", permute_forward);
  define("ds_swizzle_b32", swizzle);
}
