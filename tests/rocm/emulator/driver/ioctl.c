// Answers the ioctls of /dev/kfd.

#include <errno.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

// Requests are told apart by number alone, because their arguments grow from one Linux release to the next.
#define REQUEST(name) _IOC_NR(AMDKFD_IOC_##name)
enum { RUNTIME_ENABLE = 0x25 };  // newer than Debian 12's header

struct runtime_enable_args {
  uint64_t debugger;
  uint32_t mode, capabilities;
};

static int get_version(struct kfd_ioctl_get_version_args *args) {
  args->major_version = 1;
  args->minor_version = 13;
  return 0;
}

static int get_clock_counters(struct kfd_ioctl_get_clock_counters_args *args) {
  args->gpu_clock_counter = args->cpu_clock_counter = args->system_clock_counter = nanoseconds();
  args->system_clock_freq = 1000000000;
  return 0;
}

static int map_memory(struct kfd_ioctl_map_memory_to_gpu_args *args) {
  args->n_success = args->n_devices;
  return 0;
}

// XNACK, the retrying of page faults, is always off. A negative mode only asks.
static int set_xnack_mode(struct kfd_ioctl_set_xnack_mode_args *args) {
  if (args->xnack_enabled > 0) return -EPERM;
  args->xnack_enabled = 0;
  return 0;
}

static int answer(unsigned number, void *args) {
  const uint32_t *id = args;  // the first field, for a request about an existing queue or event
  switch (number) {
    case REQUEST(GET_VERSION):
      return get_version(args);
    case REQUEST(GET_CLOCK_COUNTERS):
      return get_clock_counters(args);
    case REQUEST(SET_XNACK_MODE):
      return set_xnack_mode(args);
    case RUNTIME_ENABLE:
      ((struct runtime_enable_args *)args)->capabilities = 0;
      return 0;

    case REQUEST(CREATE_QUEUE):
      return create_queue(args);
    case REQUEST(DESTROY_QUEUE):
      return destroy_queue(*id);

    case REQUEST(CREATE_EVENT):
      return create_event(args);
    case REQUEST(DESTROY_EVENT):
      return destroy_event(*id);
    case REQUEST(SET_EVENT):
      return set_event(*id, true);
    case REQUEST(RESET_EVENT):
      return set_event(*id, false);
    case REQUEST(WAIT_EVENTS):
      return wait_events(args);

    case REQUEST(GET_PROCESS_APERTURES_NEW):
      return get_apertures(args);
    case REQUEST(ALLOC_MEMORY_OF_GPU):
      return allocate_memory(args);
    case REQUEST(MAP_MEMORY_TO_GPU):
    case REQUEST(UNMAP_MEMORY_FROM_GPU):
      return map_memory(args);
    case REQUEST(AVAILABLE_MEMORY):
      ((struct kfd_ioctl_get_available_memory_args *)args)->available = DEVICE_MEMORY;
      return 0;

    // These set up hardware that is not modelled.
    case REQUEST(ACQUIRE_VM):
    case REQUEST(FREE_MEMORY_OF_GPU):
    case REQUEST(GET_TILE_CONFIG):
    case REQUEST(SET_CU_MASK):
    case REQUEST(SET_MEMORY_POLICY):
    case REQUEST(SET_SCRATCH_BACKING_VA):
    case REQUEST(SET_TRAP_HANDLER):
    case REQUEST(SVM):
    case REQUEST(UPDATE_QUEUE):
      return 0;
  }
  LOG("unknown ioctl %#x\n", number);
  return -EINVAL;
}

int ioctl(int descriptor, unsigned long request, ...) {
  va_list rest;
  va_start(rest, request);
  void *args = va_arg(rest, void *);
  va_end(rest);
  if (!is_device(descriptor)) return syscall(SYS_ioctl, descriptor, request, args);
  int result = _IOC_TYPE(request) == AMDKFD_IOCTL_BASE ? answer(_IOC_NR(request), args) : -EINVAL;
  if (result == 0) return 0;
  errno = -result;
  return -1;
}
