// Events, on which the runtime sleeps until a queue has finished a packet.

#include <errno.h>
#include <pthread.h>

#include "driver.h"

// A wait ends early, since the runtime then checks its signals again, and so no lost wake-up can hang it.
enum { EVENT_LIMIT = 4096, LONGEST_WAIT_MS = 20 };

static struct { bool used, signalled, resets_itself; } events[EVENT_LIMIT];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

int create_event(struct kfd_ioctl_create_event_args *args) {
  pthread_mutex_lock(&lock);
  uint32_t id = 1;
  while (id < EVENT_LIMIT && events[id].used) id++;
  if (id < EVENT_LIMIT) {
    events[id].used = true;
    events[id].signalled = false;
    events[id].resets_itself = args->auto_reset || args->event_type == KFD_IOC_EVENT_SIGNAL;
  }
  pthread_mutex_unlock(&lock);
  args->event_id = args->event_slot_index = args->event_trigger_data = id;
  args->event_page_offset = 2ull << 62;  // the driver's tag for the event page
  return id < EVENT_LIMIT ? 0 : -ENOMEM;
}

int destroy_event(uint32_t id) {
  if (id >= EVENT_LIMIT) return -EINVAL;
  pthread_mutex_lock(&lock);
  events[id].used = false;
  pthread_mutex_unlock(&lock);
  return 0;
}

int set_event(uint32_t id, bool signalled) {
  if (id >= EVENT_LIMIT) return -EINVAL;
  pthread_mutex_lock(&lock);
  events[id].signalled = signalled;
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
  return 0;
}

// Returns whether the wait is over, and if so resets the events that ask for it.
static bool consume(const struct kfd_ioctl_wait_events_args *args) {
  const struct kfd_event_data *awaited = (void *)args->events_ptr;
  uint32_t signalled = 0;
  for (uint32_t i = 0; i < args->num_events; i++) signalled += events[awaited[i].event_id].signalled;
  if (signalled < (args->wait_for_all ? args->num_events : 1)) return false;
  for (uint32_t i = 0; i < args->num_events; i++) {
    if (events[awaited[i].event_id].resets_itself) events[awaited[i].event_id].signalled = false;
  }
  return true;
}

int wait_events(struct kfd_ioctl_wait_events_args *args) {
  uint64_t end =
      nanoseconds() + (args->timeout < LONGEST_WAIT_MS ? args->timeout : LONGEST_WAIT_MS) * 1000000ull;
  struct timespec deadline = {end / 1000000000, end % 1000000000};
  pthread_mutex_lock(&lock);
  args->wait_result = KFD_IOC_WAIT_RESULT_COMPLETE;
  while (!consume(args)) {
    if (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline)) {
      args->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT;
      break;
    }
  }
  pthread_mutex_unlock(&lock);
  return 0;
}
