/* A program that embeds an artifact whose model takes and gives float[1, 64].
 *
 * Usage: c_host FOLDER [COMMAND]. It prints the first output, from a thread with the smallest
 * stack. With a command, it runs that and then prints the output again.
 */
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "gqa_model.h"

static float x[64], y[64];

static void* work(void* given) {
  char** arguments = given;
  int64_t shape[] = {1, 64};
  DLTensor input = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0}, output = input;
  output.data = y;
  gqa_model* model = gqa_create(arguments[1], 0, 2);
  if (!model || gqa_run(model, &input, &output, 0)) return (void*)gqa_last_error();
  printf("%g\n", y[0]);
  if (arguments[2]) {
    y[0] = 0;
    if (system(arguments[2]) || gqa_run(model, &input, &output, 0)) return "The second run failed.";
    printf("%g\n", y[0]);
  }
  gqa_destroy(model);
  return NULL;
}

static void* report(void* arguments) {
  const char* failure = work(arguments);
  if (failure) puts(failure), exit(1);
  return NULL;
}

int main(int count, char** arguments) {
  for (int i = 0; i < 64; ++i) x[i] = 1;
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
  return count < 2 || pthread_create(&thread, &attributes, report, arguments) || pthread_join(thread, NULL);
}
