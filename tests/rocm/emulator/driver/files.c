// Makes the device files appear, and redirects the driver's part of sysfs to $EMULATOR_SYSFS.

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "driver.h"

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

// Every descriptor of /dev/kfd or of a render node is a duplicate of this anonymous file.
static int device = -1;
static struct stat device_status;

bool is_device(int descriptor) {
  struct stat status;
  return device >= 0 && descriptor >= 0 && fstat(descriptor, &status) == 0 &&
         status.st_dev == device_status.st_dev && status.st_ino == device_status.st_ino;
}

static bool starts_with(const char *text, const char *prefix) {
  return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *redirect(const char *path, char buffer[PATH_MAX]) {
  static const char *const roots[] = {"/sys/devices/virtual/kfd/kfd", "/sys/class/kfd/kfd",
                                      "/sys/module/amdgpu"};
  for (size_t i = 0; i < sizeof roots / sizeof *roots; i++) {
    if (starts_with(path, roots[i]) && getenv("EMULATOR_SYSFS")) {
      snprintf(buffer, PATH_MAX, "%s%s", getenv("EMULATOR_SYSFS"), path + strlen(roots[i]));
      return buffer;
    }
  }
  return path;
}

static int open_file(const char *path, int flags, int mode) {
  if (!starts_with(path, "/dev/kfd") && !starts_with(path, "/dev/dri/renderD")) {
    char buffer[PATH_MAX];
    return syscall(SYS_openat, AT_FDCWD, redirect(path, buffer), flags, mode);
  }
  if (device < 0) {
    device = memfd_create("kfd", MFD_CLOEXEC);
    fstat(device, &device_status);
  }
  return fcntl(device, F_DUPFD_CLOEXEC, 0);
}

int open(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  int mode = va_arg(rest, int);
  va_end(rest);
  return open_file(path, flags, mode);
}

// Programs built with _FORTIFY_SOURCE call this one.
int __open_2(const char *path, int flags) { return open_file(path, flags, 0); }

FILE *fopen(const char *path, const char *mode) {
  char buffer[PATH_MAX];
  return REAL(fopen)(redirect(path, buffer), mode);
}

DIR *opendir(const char *path) {
  char buffer[PATH_MAX];
  return REAL(opendir)(redirect(path, buffer));
}

int open64(const char *path, int flags, ...) __attribute__((alias("open")));
int __open64_2(const char *path, int flags) __attribute__((alias("__open_2")));
FILE *fopen64(const char *path, const char *mode) __attribute__((alias("fopen")));
