// Runs the packets of a copy engine's queue. A packet is a header word followed by the operation's words.

#include <string.h>

#include "driver.h"

enum operation { NOP = 0, COPY = 1, FENCE = 5, TRAP = 6, POLL = 8, ATOMIC = 10, FILL = 11, TIMESTAMP = 13 };
enum { COUNT_MASK = 0x3fffffff, NOT_READY = 0 };

static uint64_t pair(const uint32_t *words) { return words[0] | (uint64_t)words[1] << 32; }
static void *address(const uint32_t *words) { return (void *)pair(words); }

// Returns the packet's length in words.
static uint32_t run(const uint32_t *words) {
  uint32_t header = words[0];
  switch (header & 0xff) {
    case NOP:
      return 1 + (header >> 16 & 0x3fff);
    case COPY:
      if (header >> 8 & 0xff) break;  // not a linear copy
      memmove(address(words + 5), address(words + 3), (words[1] & COUNT_MASK) + 1ull);
      return 7;
    case FENCE:
      RELEASE((uint32_t *)address(words + 1), words[3]);
      return 4;
    case TRAP:
      set_event(words[1] & 0xfffffff, true);
      return 2;
    case POLL:
      if (!(header >> 31)) return 6;  // of a register, which flushes a cache
      return (ACQUIRE((uint32_t *)address(words + 1)) & words[4]) == words[3] ? 6 : NOT_READY;
    case ATOMIC:  // The runtime only adds.
      __atomic_fetch_add((uint64_t *)address(words + 1), pair(words + 3), __ATOMIC_SEQ_CST);
      return 8;
    case FILL:
      for (uint32_t i = 0; i <= (words[4] & COUNT_MASK) / 4; i++)
        ((uint32_t *)address(words + 1))[i] = words[3];
      return 5;
    case TIMESTAMP:
      *(uint64_t *)address(words + 1) = nanoseconds();
      return 3;
  }
  fprintf(stderr, "[kfd] unknown SDMA packet %#x; add it to tests/rocm/emulator/driver/sdma.c\n", header);
  abort();
}

bool step_sdma(struct queue *queue) {
  uint64_t position = *queue->read;
  if (position >= ACQUIRE(queue->write)) return false;
  uint32_t length = run((uint32_t *)(queue->ring + position % queue->size));
  RELEASE(queue->read, position + length * 4);
  return length != NOT_READY;
}
