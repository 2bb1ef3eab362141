/* What the processor can do at most: multiply-adds on registers, and reads from memory. */
#include <omp.h>
#include <stddef.h>

typedef float vector __attribute__((vector_size(__BIGGEST_ALIGNMENT__), aligned(4)));
enum { SUMS = 12, LANES = sizeof(vector) / sizeof(float), AHEAD = 4096 };
volatile float sink;

/* Returns the floating-point operations that it did. */
long multiply(int threads, long steps) {
#pragma omp parallel num_threads(threads)
  {
    vector sums[SUMS], x = (vector){0} + sink;
    for (int i = 0; i < SUMS; ++i) sums[i] = x + (float)i;
    for (long step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (int i = 0; i < SUMS; ++i) sums[i] = sums[i] * x + x;
    }
    for (int i = 1; i < SUMS; ++i) sums[0] += sums[i];
    for (int i = 0; i < LANES; ++i) sink = sums[0][i] * 0;
  }
  return 2 * threads * steps * SUMS * LANES;
}

void stream(int threads, const vector* data, size_t bytes) {
#pragma omp parallel num_threads(threads)
  {
    vector even = {0}, odd = {0};
#pragma omp for schedule(static)
    for (size_t i = 0; i < bytes / sizeof(vector); i += 2) {
      __builtin_prefetch((const char*)&data[i] + AHEAD);
      __builtin_prefetch((const char*)&data[i + 1] + AHEAD);
      even += data[i], odd += data[i + 1];
    }
    for (int i = 0; i < LANES; ++i) sink = (even + odd)[i] * 0;
  }
}
