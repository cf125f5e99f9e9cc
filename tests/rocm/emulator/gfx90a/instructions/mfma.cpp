// The matrix cores. One instruction computes D = A * B + C for one or more blocks, across the whole wave.

#include "vector.h"

namespace {

// The high half of an f32.
struct bf16 {
  u16 bits;
  operator f32() const { return from_bits<f32>(u32(bits) << 16); }
};

i32 fused(i32 a, i32 b, i32 c) { return a * b + c; }
using ::fused;

// Unpacks a source, each lane of which holds `per_lane` consecutive values along the inner dimension.
template <class In, class Out, int per_lane>
void unpack(const Wave &wave, const Operand &operand, Lanes<Out> (&values)[per_lane]) {
  Source<std::conditional_t<per_lane == 1, In, std::conditional_t<sizeof(In) == 1, u32, u64>>> source(
      wave, operand);
  for (int i = 0; i < per_lane; i++) {
    for (int lane = 0; lane < LANES; lane++) {
      values[i][lane] = from_bits<In>(to_bits(source[lane]) >> 8 * sizeof(In) * i);
    }
  }
}

// A block of A is size x depth, and one of B is depth x size. The lanes come in groups of `size`: a group
// holds one step of the inner dimension of a block of A or B, or one row of a block of C or D.
template <class In, class Out, int size, int depth>
void multiply(Wave &wave, const Instruction &in) {
  constexpr int PER_LANE = sizeof(In) < 4 ? 4 : 1, GROUPS = LANES / size, BLOCKS = GROUPS * PER_LANE / depth;
  constexpr int WIDTH = sizeof(Out) / 4;   // registers for one value
  constexpr int RUN = WIDTH == 1 ? 4 : 1;  // consecutive rows that lie in consecutive values of one group
  constexpr int VALUES = BLOCKS * size / GROUPS, RUNS_PER_BLOCK = size / RUN;
  if (in.cbsz || in.abid || in.blgp) unsupported(in, "broadcast");

  Lanes<Out> a[PER_LANE], b[PER_LANE];
  unpack<In>(wave, in.operands[1], a);
  unpack<In>(wave, in.operands[2], b);
  Lanes<Out> d[VALUES];
  for (int value = 0; value < VALUES; value++) {
    Operand addend = in.operands[3];
    if (addend.kind == Operand::VGPR) addend.index += value * WIDTH;
    Source<Out> c(wave, addend);
    for (int group = 0; group < GROUPS; group++) {
      int run = value / RUN * GROUPS + group;  // Runs are dealt to the groups in turn.
      int block = run / RUNS_PER_BLOCK, row = run % RUNS_PER_BLOCK * RUN + value % RUN;
      for (int column = 0; column < size; column++) {
        Out sum = c[group * size + column];
#pragma GCC unroll 16
        for (int k = 0; k < depth; k++) {
          int first = (k / PER_LANE * BLOCKS + block) * size;
          sum = fused(a[k % PER_LANE][first + row], b[k % PER_LANE][first + column], sum);
        }
        d[value][group * size + column] = sum;
      }
    }
  }
  // Every lane is written, whatever EXEC holds.
  for (int i = 0; i < VALUES * WIDTH; i++) {
    Lanes<u32> &target = wave.vgpr[in.operands[0].index + i];
    for (int lane = 0; lane < LANES; lane++) target[lane] = to_bits(d[i / WIDTH][lane]) >> 32 * (i % WIDTH);
  }
}

}  // namespace

void define_mfma() {
  define("v_accvgpr_read_b32", lanewise([](u32 a) { return a; }));
  define("v_accvgpr_write_b32", lanewise([](u32 a) { return a; }));

  define("v_mfma_f32_4x4x1f32", multiply<f32, f32, 4, 1>);
  define("v_mfma_f32_16x16x1f32", multiply<f32, f32, 16, 1>);
  define("v_mfma_f32_16x16x4f32", multiply<f32, f32, 16, 4>);
  define("v_mfma_f32_32x32x1f32", multiply<f32, f32, 32, 1>);
  define("v_mfma_f32_32x32x2f32", multiply<f32, f32, 32, 2>);
  define("v_mfma_f32_4x4x4f16", multiply<f16, f32, 4, 4>);
  define("v_mfma_f32_16x16x4f16", multiply<f16, f32, 16, 4>);
  define("v_mfma_f32_16x16x16f16", multiply<f16, f32, 16, 16>);
  define("v_mfma_f32_32x32x4f16", multiply<f16, f32, 32, 4>);
  define("v_mfma_f32_32x32x8f16", multiply<f16, f32, 32, 8>);
  define("v_mfma_f32_16x16x16bf16_1k", multiply<bf16, f32, 16, 16>);
  define("v_mfma_f32_32x32x8bf16_1k", multiply<bf16, f32, 32, 8>);
  define("v_mfma_i32_16x16x16i8", multiply<i8, i32, 16, 16>);
  define("v_mfma_i32_32x32x8i8", multiply<i8, i32, 32, 8>);
  define("v_mfma_f64_16x16x4f64", multiply<f64, f64, 16, 4>);
}
