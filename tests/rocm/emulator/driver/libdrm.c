// Replaces the few functions of libdrm_amdgpu through which the runtime asks about the device.

#include <fcntl.h>
#include <stdint.h>
#include <string.h>

enum { MI250X = 0x7408, FAMILY_AI = 141, INFO_DEV_INFO = 0x16, COUNTER_KILOHERTZ = 25000 };

// The leading fields of libdrm's amdgpu_gpu_info, and of the kernel's drm_amdgpu_info_device.
struct gpu_info {
  uint32_t device_id, revision, external_revision, family, others[28];
};
struct device_info {
  uint32_t others[7], counter_kilohertz;
};

// A handle is a descriptor plus one, so that it is never null. The caller closes its own, so this is a copy.
int amdgpu_device_initialize(int descriptor, uint32_t *major, uint32_t *minor, void **handle) {
  *major = 3;
  *minor = 57;
  *handle = (void *)(intptr_t)(fcntl(descriptor, F_DUPFD_CLOEXEC, 0) + 1);
  return 0;
}

int amdgpu_device_deinitialize(void *handle) { return 0; }
int amdgpu_device_get_fd(void *handle) { return (intptr_t)handle - 1; }
const char *amdgpu_get_marketing_name(void *handle) { return "AMD Instinct MI250X (emulated)"; }

int amdgpu_query_gpu_info(void *handle, struct gpu_info *info) {
  *info = (struct gpu_info){.device_id = MI250X, .family = FAMILY_AI};
  return 0;
}

int amdgpu_query_info(void *handle, unsigned query, unsigned size, void *answer) {
  memset(answer, 0, size);
  if (query == INFO_DEV_INFO && size >= sizeof(struct device_info)) {
    ((struct device_info *)answer)->counter_kilohertz = COUNTER_KILOHERTZ;
  }
  return 0;
}
