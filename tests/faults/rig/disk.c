// A disk that can fill up and lose power, preloaded into a test's own child process.
//
// FAULTY_DISK names a file of two switches, a byte each:
//   0  full: every positioned write, which is how databases write, fails with ENOSPC.
//   1  volatile: what a write to a SQLite file replaces is first saved in <file>.undo, and a
//      flush empties that. Playing it backwards discards whatever was not flushed.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { FULL, VOLATILE };
static const volatile char *switches;

__attribute__((constructor)) static void map_switches(void) {
    int fd = open(getenv("FAULTY_DISK"), O_RDONLY);
    switches = mmap(NULL, 2, PROT_READ, MAP_SHARED, fd, 0);
    if (switches == MAP_FAILED) abort();
    close(fd);
}

// The undo log of the file behind `fd`, or -1 if it has none.
static int open_undo(int fd, int flags) {
    if (!switches[VOLATILE]) return -1;
    char link[32], path[PATH_MAX];
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    ssize_t length = readlink(link, path, sizeof path - sizeof ".undo");
    if (length < 4) return -1;
    path[length] = 0;
    if (strcmp(path + length - 3, ".db") && strcmp(path + length - 4, "-wal")) return -1;
    int undo = open(strcat(path, ".undo"), O_WRONLY | O_CREAT | flags, 0600);
    if (undo < 0) abort();
    return undo;
}

// A record is an offset, a length and the bytes that were there, with zeros beyond the end.
static void save_old_bytes(int fd, size_t length, off64_t offset) {
    int undo = open_undo(fd, O_APPEND);
    if (undo < 0) return;
    uint64_t place[2] = {offset, length};
    size_t size = sizeof place + length;
    char *record = calloc(1, size);
    memcpy(record, place, sizeof place);
    if (pread64(fd, record + sizeof place, length, offset) < 0) abort();
    if (write(undo, record, size) != (ssize_t)size) abort();
    free(record);
    close(undo);
}

ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    if (switches[FULL]) return errno = ENOSPC, -1;
    save_old_bytes(fd, length, offset);
    return syscall(SYS_pwrite64, fd, bytes, length, offset);
}

ssize_t pwrite(int fd, const void *bytes, size_t length, off_t offset) {
    return pwrite64(fd, bytes, length, offset);
}

ssize_t pwritev(int fd, const struct iovec *parts, int count, off_t offset) {
    if (switches[FULL]) return errno = ENOSPC, -1;
    return syscall(SYS_pwritev, fd, parts, count, offset, 0);
}

static int flush(long call, int fd) {
    // Slow enough that a crash often finds a flush under way.
    if (switches[VOLATILE]) usleep(2000);
    int undo = open_undo(fd, O_TRUNC);
    return undo < 0 ? syscall(call, fd) : close(undo);
}

int fsync(int fd) { return flush(SYS_fsync, fd); }

int fdatasync(int fd) { return flush(SYS_fdatasync, fd); }
