// Runs the packets of a compute queue, which are in HSA's Architected Queuing Language.

#include "../dispatch.h"
#include "driver.h"

enum packet_type { VENDOR_SPECIFIC, INVALID, KERNEL_DISPATCH, BARRIER_AND, AGENT_DISPATCH, BARRIER_OR };
enum condition { EQUAL, NOT_EQUAL, LESS, GREATER_OR_EQUAL };
enum { BARRIER_VALUE_FORMAT = 2, DEPENDENCIES = 5 };
enum { READ_INDEX_OFFSET = 128 };  // within amd_queue_t

struct signal {
  int64_t kind, value;
  uint64_t mailbox;  // not 0 if the signal has an event
  uint32_t event, reserved;
  uint64_t start_time, end_time;
};

struct packet {
  uint16_t header;  // the low byte is the type
  uint8_t vendor_format, reserved[5];
  union {
    struct signal *dependencies[DEPENDENCIES];
    struct {
      struct signal *signal;
      int64_t value, mask;
      uint32_t condition;
    } awaited;
  };
  uint64_t reserved_too;
  struct signal *completion;
};
_Static_assert(sizeof(struct packet) == 64, "every AQL packet has 64 bytes");

static bool dependencies_met(const struct packet *packet, bool all) {
  int waiting = 0, done = 0;
  for (int i = 0; i < DEPENDENCIES; i++) {
    if (!packet->dependencies[i]) continue;
    if (ACQUIRE(&packet->dependencies[i]->value)) {
      waiting++;
    } else {
      done++;
    }
  }
  return !waiting || (done && !all);
}

static bool value_reached(const struct packet *packet) {
  if (!packet->awaited.signal) return true;
  int64_t value = ACQUIRE(&packet->awaited.signal->value) & packet->awaited.mask;
  switch (packet->awaited.condition) {
    case EQUAL:
      return value == packet->awaited.value;
    case NOT_EQUAL:
      return value != packet->awaited.value;
    case LESS:
      return value < packet->awaited.value;
    default:
      return value >= packet->awaited.value;
  }
}

static bool is_ready(const struct packet *packet, enum packet_type type) {
  switch (type) {
    case INVALID:
      return false;  // the runtime is still writing it
    case BARRIER_AND:
    case BARRIER_OR:
      return dependencies_met(packet, type == BARRIER_AND);
    // The other vendor packets flush caches, and there are none.
    case VENDOR_SPECIFIC:
      return packet->vendor_format != BARRIER_VALUE_FORMAT || value_reached(packet);
    default:
      return true;
  }
}

static void complete(struct signal *signal, uint64_t start_time) {
  // The runtime may free the signal as soon as its value drops.
  struct signal before = *signal;
  signal->start_time = start_time;
  signal->end_time = nanoseconds();
  __atomic_fetch_sub(&signal->value, 1, __ATOMIC_SEQ_CST);
  if (before.mailbox) set_event(before.event, true);
}

bool step_aql(struct queue *queue) {
  uint64_t index = *queue->read;
  if (index >= ACQUIRE(queue->write)) return false;
  struct packet *packet = (struct packet *)(queue->ring + index * sizeof *packet % queue->size);
  enum packet_type type = ACQUIRE(&packet->header) & 0xff;
  if (!is_ready(packet, type)) return false;
  uint64_t start_time = nanoseconds();
  if (type == KERNEL_DISPATCH) {
    gfx90a_run_kernel((struct dispatch_packet *)packet, (char *)queue->read - READ_INDEX_OFFSET);
  }
  struct signal *completion = packet->completion;
  RELEASE(&packet->header, INVALID);
  RELEASE(queue->read, index + 1);
  if (completion) complete(completion, start_time);
  return true;
}
