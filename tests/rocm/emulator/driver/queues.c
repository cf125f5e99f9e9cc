// Gives each queue a thread. A doorbell is plain memory here, so the thread polls.

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

#include "driver.h"

enum { QUEUE_LIMIT = 512, SHORT_SLEEP_US = 50, SHORT_SLEEPS = 200, LONG_SLEEP_US = 2000 };

static struct slot {
  struct queue queue;
  pthread_t thread;
  bool used, running;
} slots[QUEUE_LIMIT];

static void *serve(void *argument) {
  struct slot *slot = argument;
  for (uint64_t idle = 0; ACQUIRE(&slot->running);) {
    if (slot->queue.step(&slot->queue)) {
      idle = 0;
    } else {
      usleep(++idle < SHORT_SLEEPS ? SHORT_SLEEP_US : LONG_SLEEP_US);
    }
  }
  return NULL;
}

int create_queue(struct kfd_ioctl_create_queue_args *args) {
  uint32_t id = 0;
  while (id < QUEUE_LIMIT && __atomic_exchange_n(&slots[id].used, true, __ATOMIC_SEQ_CST)) id++;
  if (id == QUEUE_LIMIT) return -ENOMEM;
  struct slot *slot = &slots[id];
  slot->running = true;
  slot->queue = (struct queue){
      .ring = (char *)args->ring_base_address,
      .size = args->ring_size,
      .read = (uint64_t *)args->read_pointer_address,
      .write = (uint64_t *)args->write_pointer_address,
      .step = args->queue_type == KFD_IOC_QUEUE_TYPE_COMPUTE_AQL ? step_aql : step_sdma,
  };
  args->queue_id = id;
  args->doorbell_offset = 3ull << 62 | id * 8;  // the driver's tag for the doorbell page, and a place in it
  LOG("queue %u of type %u\n", id, args->queue_type);
  return -pthread_create(&slot->thread, NULL, serve, slot);
}

int destroy_queue(uint32_t id) {
  if (id >= QUEUE_LIMIT || !slots[id].running) return -EINVAL;
  RELEASE(&slots[id].running, false);
  pthread_join(slots[id].thread, NULL);
  RELEASE(&slots[id].used, false);
  return 0;
}
