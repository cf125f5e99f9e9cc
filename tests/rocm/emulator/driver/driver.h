// A stand-in for the amdkfd kernel driver. It is preloaded, and the real HSA runtime talks to it.
#pragma once

#include <linux/kfd_ioctl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define LOG(...) (getenv("EMULATOR_LOG") ? fprintf(stderr, "[kfd] " __VA_ARGS__) : 0)
#define ACQUIRE(pointer) __atomic_load_n(pointer, __ATOMIC_ACQUIRE)
#define RELEASE(pointer, value) __atomic_store_n(pointer, value, __ATOMIC_RELEASE)

// topology.py gives the same two.
#define GPU_ID 1000
#define DEVICE_MEMORY (8ull << 30)

// A ring buffer that the runtime fills, and one of our threads empties.
struct queue {
  char *ring;
  uint64_t size, *read, *write;
  bool (*step)(struct queue *);
};

static inline uint64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

// The functions that take an ioctl's arguments return 0 or a negative errno.
#pragma GCC visibility push(hidden)

// files.c
bool is_device(int descriptor);

// memory.c
int get_apertures(struct kfd_ioctl_get_process_apertures_new_args *args);
int allocate_memory(struct kfd_ioctl_alloc_memory_of_gpu_args *args);

// events.c
int create_event(struct kfd_ioctl_create_event_args *args);
int wait_events(struct kfd_ioctl_wait_events_args *args);
int destroy_event(uint32_t id);
int set_event(uint32_t id, bool signalled);

// queues.c
int create_queue(struct kfd_ioctl_create_queue_args *args);
int destroy_queue(uint32_t id);

// aql.c and sdma.c. Each runs the queue's next packet, or returns false if none is ready.
bool step_aql(struct queue *queue);
bool step_sdma(struct queue *queue);

#pragma GCC visibility pop
