#define _GNU_SOURCE
#include "system.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <unistd.h>

/* A kernel's frame can take 1 MiB, and would jump a guard of one page. */
enum { GUARD_BYTES = 2 << 20, HUGE_PAGE = 2 << 20 };

static char* anonymous(int64_t bytes, int protection, int flags) {
  void* memory = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  return memory == MAP_FAILED ? NULL : memory;
}

static uintptr_t page_below(uintptr_t address) { return address & -(uintptr_t)sysconf(_SC_PAGESIZE); }
static uintptr_t page_above(uintptr_t address) { return -page_below(-address); }

void* gqa_map_memory(int64_t bytes, int is_usable) {
  char* room = anonymous(bytes + HUGE_PAGE, is_usable ? PROT_READ | PROT_WRITE : PROT_NONE, 0);
  if (!room) return NULL;
  int64_t skipped = -(uintptr_t)room % HUGE_PAGE;
  if (skipped) munmap(room, skipped);
  munmap(room + skipped + page_above(bytes), HUGE_PAGE - skipped);
  gqa_prefer_huge_pages(room + skipped, bytes);
  return room + skipped;
}

void* gqa_map_stack(int64_t bytes) {
  char* guard = anonymous(GUARD_BYTES + bytes, PROT_NONE, MAP_STACK);
  if (!guard) return NULL;
  if (!mprotect(guard + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE)) return guard + GUARD_BYTES;
  return munmap(guard, GUARD_BYTES + bytes), NULL;
}

void gqa_unmap_stack(void* stack, int64_t bytes) { munmap((char*)stack - GUARD_BYTES, GUARD_BYTES + bytes); }
void gqa_unmap(void* memory, int64_t bytes) { munmap(memory, bytes); }
void gqa_prefer_huge_pages(void* memory, int64_t bytes) { madvise(memory, bytes, MADV_HUGEPAGE); }

int gqa_open_file(const char* folder, const char* name, int64_t* size) {
  int home = open(folder, O_PATH | O_CLOEXEC);
  if (home < 0) return -1;
  int file = openat(home, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  *size = file < 0 ? -1 : lseek(file, 0, SEEK_END); /* fstat would need glibc 2.33 */
  int cause = errno;
  close(home);
  if (*size >= 0) return file;
  if (file >= 0) close(file);
  return errno = cause, -1;
}

int64_t gqa_read_file(int file, void* target, int64_t bytes, int64_t offset) {
  int64_t done = 0;
  while (done < bytes) {
    ssize_t count = pread(file, (char*)target + done, bytes - done, offset + done);
    if (count > 0) done += count;
    else if (!count) break;
    else if (errno != EINTR) return -1;
  }
  return done;
}

int gqa_map_file(int file, void* place, int64_t bytes) {
  if (mmap(place, bytes, PROT_READ, MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED) return 1;
  return gqa_prefer_huge_pages(place, bytes), 0;
}

void gqa_close_file(int file) { close(file); }

int gqa_usable_cores(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) ? (int)sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&cores);
}

uint64_t gqa_hardware_capabilities(int second) { return getauxval(second ? AT_HWCAP2 : AT_HWCAP); }

int gqa_forks;
static void count_fork(void) { ++gqa_forks; }

#ifdef __GLIBC__
/* As Zig links it, pthread_atfork would leave the handler behind when the library is unloaded. */
int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void* owner);
void __cxa_finalize(void* owner);
static void watch_forks(void) { __register_atfork(NULL, NULL, count_fork, &gqa_forks); }
__attribute__((destructor)) static void stop_watching_forks(void) { __cxa_finalize(&gqa_forks); }
#else
static void watch_forks(void) { pthread_atfork(NULL, NULL, count_fork); }
#endif

/* swapcontext would do, but makes two system calls. The .cfi lines let debuggers find the caller. */
__asm__(
    ".pushsection .text\n .p2align 4\n .globl gqa_call_on_stack\n .hidden gqa_call_on_stack\n"
    ".type gqa_call_on_stack, %function\n gqa_call_on_stack:\n .cfi_startproc\n"
#if defined(__x86_64__)
    "push %rbp\n .cfi_def_cfa_offset 16\n .cfi_offset %rbp, -16\n"
    "mov %rsp, %rbp\n .cfi_def_cfa_register %rbp\n"
    "mov %rdx, %rsp\n call *%rsi\n"
    "leave\n .cfi_def_cfa %rsp, 8\n ret\n"
#else
    "stp x29, x30, [sp, -16]!\n .cfi_def_cfa_offset 16\n .cfi_offset x29, -16\n .cfi_offset x30, -8\n"
    "mov x29, sp\n .cfi_def_cfa_register x29\n"
    "mov sp, x2\n blr x1\n"
    "mov sp, x29\n ldp x29, x30, [sp], 16\n .cfi_def_cfa sp, 0\n ret\n"
#endif
    ".cfi_endproc\n .size gqa_call_on_stack, . - gqa_call_on_stack\n .popsection");

/* The loader maps a library from its file, so `cp` over that file would end the process. The
 * library therefore swaps each of its segments for a copy before anything else runs. */
extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));
static void* pinned_file;

static void copy_segment(char* start, int64_t bytes, int flags) {
  char* copy = anonymous(bytes, PROT_READ | PROT_WRITE, 0);
  if (!copy) return;
  memcpy(copy, start, bytes);
  int protection = PROT_READ | (flags & PF_W ? PROT_WRITE : 0) | (flags & PF_X ? PROT_EXEC : 0);
  /* A security policy may forbid code that no file backs. */
  if (mprotect(copy, bytes, protection) || mremap(copy, bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, start) != start) {
    munmap(copy, bytes);
  }
}

static void detach_from_file(void) {
  Dl_info self;
  int file = dladdr(&__ehdr_start, &self) ? open(self.dli_fname, O_RDONLY | O_CLOEXEC) : -1;
  if (file < 0) return;
  /* The loader knows a library by its inode too, so no other file may get this one's number. */
  pinned_file = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE, file, 0);
  int seals = fcntl(file, F_GET_SEALS);
  close(file);
  if (seals > 0 && seals & F_SEAL_WRITE) return; /* Python's copy, which nothing can change */
  char* base = (char*)&__ehdr_start;
  const ElfW(Phdr)* segments = (void*)(base + __ehdr_start.e_phoff);
  for (const ElfW(Phdr)* s = segments; s < segments + __ehdr_start.e_phnum; ++s) {
    uintptr_t start = page_below(s->p_vaddr);
    if (s->p_type == PT_LOAD) copy_segment(base + start, page_above(s->p_vaddr + s->p_filesz) - start, s->p_flags);
    if (s->p_type == PT_GNU_RELRO) mprotect(base + start, page_below(s->p_vaddr + s->p_memsz) - start, PROT_READ);
  }
}

__attribute__((constructor)) static void when_loaded(void) {
  detach_from_file();
  watch_forks();
}

__attribute__((destructor)) static void unpin_file(void) {
  if (pinned_file && pinned_file != MAP_FAILED) munmap(pinned_file, 1);
}
