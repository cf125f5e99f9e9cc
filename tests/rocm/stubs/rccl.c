// The functions that XLA links and RCCL 5.4 lacks. With one device, nothing calls them.

enum { NCCL_INVALID_USAGE = 5 };

int ncclCommInitRankConfig(void) { return NCCL_INVALID_USAGE; }
int ncclCommSplit(void) { return NCCL_INVALID_USAGE; }
int ncclCommFinalize(void) { return NCCL_INVALID_USAGE; }
