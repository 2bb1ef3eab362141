/* Everything that the libraries need from Linux beyond POSIX threads and the C library. */
#ifndef GQA_SYSTEM_H
#define GQA_SYSTEM_H

#include <stdint.h>

/* Fresh memory, on huge pages where there are some, or else only its addresses. NULL on failure. */
void* gqa_map_memory(int64_t bytes, int is_usable);
/* Memory that faults below its start instead of reaching into another mapping. */
void* gqa_map_stack(int64_t bytes);
void gqa_unmap_stack(void* stack, int64_t bytes);
void gqa_unmap(void* memory, int64_t bytes);
void gqa_prefer_huge_pages(void* memory, int64_t bytes);

/* Returns a handle and sets `size`, or returns -1 and sets errno. */
int gqa_open_file(const char* folder, const char* name, int64_t* size);
/* Returns how many bytes it read, which is fewer only at the end of the file, or -1. */
int64_t gqa_read_file(int file, void* target, int64_t bytes, int64_t offset);
/* Puts the file's pages in place of memory from gqa_map_memory. 0 on success. */
int gqa_map_file(int file, void* place, int64_t bytes);
void gqa_close_file(int file);

int gqa_usable_cores(void);
/* Differs between a process and its forked child. */
extern int gqa_forks;
/* The words in which an Arm processor reports its features. */
uint64_t gqa_hardware_capabilities(int second);

/* Calls `function` with the stack pointer at `top`. */
int gqa_call_on_stack(void* argument, int (*function)(void*), void* top);

#endif
