// The functions of rocprofiler-sdk that JAX's plugin links. Each reports an error, so profiling stays off.

#include <arpa/inet.h>

#define UNAVAILABLE(name) \
  int name(void) { return 1; }

UNAVAILABLE(rocprofiler_assign_callback_thread)
UNAVAILABLE(rocprofiler_configure_buffer_tracing_service)
UNAVAILABLE(rocprofiler_configure_callback_tracing_service)
UNAVAILABLE(rocprofiler_context_is_valid)
UNAVAILABLE(rocprofiler_create_buffer)
UNAVAILABLE(rocprofiler_create_callback_thread)
UNAVAILABLE(rocprofiler_create_context)
UNAVAILABLE(rocprofiler_force_configure)
UNAVAILABLE(rocprofiler_get_status_string)
UNAVAILABLE(rocprofiler_get_timestamp)
UNAVAILABLE(rocprofiler_iterate_callback_tracing_kind_operations)
UNAVAILABLE(rocprofiler_iterate_callback_tracing_kinds)
UNAVAILABLE(rocprofiler_query_available_agents)
UNAVAILABLE(rocprofiler_query_callback_tracing_kind_name)
UNAVAILABLE(rocprofiler_query_callback_tracing_kind_operation_name)
UNAVAILABLE(rocprofiler_start_context)
UNAVAILABLE(rocprofiler_stop_context)

// Debian's RCCL 7 also needs these two from a glibc newer than the image's. They are here because the plugin
// loads this library together with RCCL.

const char *__inet_ntop_chk(int family, const void *address, char *text, socklen_t size, size_t capacity) {
  return inet_ntop(family, address, text, size);
}

int __inet_pton_chk(int family, const char *text, void *address, size_t capacity) {
  return inet_pton(family, text, address);
}
