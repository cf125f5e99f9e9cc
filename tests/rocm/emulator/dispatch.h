// The interface between the driver and the GPU: a queue hands over a packet, and the GPU runs its kernel.
#pragma once

#include <stdint.h>

// The high 16 bits of a flat address select these two apertures. Every other address is the host's.
enum { LDS_APERTURE = 1, SCRATCH_APERTURE = 2, APERTURE_SHIFT = 48 };

// HSA's kernel dispatch packet.
struct dispatch_packet {
  uint16_t header, setup;
  uint16_t group_size[3], reserved;
  uint32_t grid_size[3];
  uint32_t scratch_bytes, lds_bytes;
  const struct kernel_descriptor *kernel;
  void *arguments;
};

#ifdef __cplusplus
extern "C" {
#endif

// Returns when the kernel has finished. `queue` is the runtime's amd_queue_t.
void gfx90a_run_kernel(const struct dispatch_packet *packet, const void *queue);

#ifdef __cplusplus
}
#endif
