// Device memory is ordinary memory of the process, at the same address for the host and for the GPU.

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../dispatch.h"
#include "driver.h"

void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
  if (!(flags & MAP_ANONYMOUS) && is_device(descriptor)) {
    protection = PROT_READ | PROT_WRITE;
    flags = (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    descriptor = -1;
    offset = 0;
  }
  return (void *)syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
}

void *mmap64(void *address, size_t size, int protection, int flags, int descriptor, off64_t offset)
    __attribute__((alias("mmap")));

int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args) {
  const uint64_t lds = (uint64_t)LDS_APERTURE << APERTURE_SHIFT;
  const uint64_t scratch = (uint64_t)SCRATCH_APERTURE << APERTURE_SHIFT;
  struct kfd_process_device_apertures *apertures = (void *)args->kfd_process_device_apertures_ptr;
  if (apertures) {
    *apertures = (struct kfd_process_device_apertures){
        .lds_base = lds,
        .lds_limit = lds + UINT32_MAX,
        .scratch_base = scratch,
        .scratch_limit = scratch + UINT32_MAX,
        .gpuvm_base = 1 << 24,
        .gpuvm_limit = (1ull << 47) - 1,
        .gpu_id = GPU_ID,
    };
  }
  args->num_of_nodes = 1;
  return 0;
}

int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *args) {
  static uint64_t handles;
  args->handle = __atomic_add_fetch(&handles, 1, __ATOMIC_SEQ_CST);
  if (!(args->flags & KFD_IOC_ALLOC_MEM_FLAGS_USERPTR)) args->mmap_offset = 4096;  // mmap ignores it
  // The runtime has only reserved the addresses of memory that the host is not meant to touch.
  if (args->flags & KFD_IOC_ALLOC_MEM_FLAGS_VRAM && args->va_addr) {
    mprotect((void *)args->va_addr, args->size, PROT_READ | PROT_WRITE);
  }
  return 0;
}
