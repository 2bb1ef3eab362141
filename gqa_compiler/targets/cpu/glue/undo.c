/* A window cache that is updated in place drops its oldest rows. If a later step then fails, the
 * caller still needs them, so they are kept until the run ends. Other caches only gain rows. */
#include <stdlib.h>
#include <string.h>

#include "host.h"
#include "program.h"

/* In the log, this follows the bytes that were dropped. */
typedef struct {
  char* data;
  int64_t heads, head_bytes, dropped_bytes;
} shift;

int gqa_log_shift(gqa_undo_log* log, char* data, int64_t heads, int64_t head_bytes, int64_t dropped_bytes) {
  int64_t needed = log->used + heads * dropped_bytes + sizeof(shift);
  if (needed > log->room) {
    char* grown = realloc(log->bytes, 2 * needed);
    if (!grown) {
      log->used = log->used_by_earlier_steps; /* this step will shift nothing */
      return gqa_fail("Out of memory: this call needs %ld bytes to keep a cache's rows.", 2 * needed);
    }
    log->bytes = grown;
    log->room = 2 * needed;
  }
  for (int64_t head = 0; head < heads; ++head, log->used += dropped_bytes) {
    memcpy(log->bytes + log->used, data + head * head_bytes, dropped_bytes);
  }
  memcpy(log->bytes + log->used, &(shift){data, heads, head_bytes, dropped_bytes}, sizeof(shift));
  log->used = needed;
  return 0;
}

void gqa_undo_shifts(gqa_undo_log* log) {
  while (log->used) {
    shift last;
    memcpy(&last, log->bytes + (log->used -= sizeof last), sizeof last);
    for (int64_t head = last.heads - 1; head >= 0; --head) {
      char* rows = last.data + head * last.head_bytes;
      memmove(rows + last.dropped_bytes, rows, last.head_bytes - last.dropped_bytes);
      memcpy(rows, log->bytes + (log->used -= last.dropped_bytes), last.dropped_bytes);
    }
  }
}
