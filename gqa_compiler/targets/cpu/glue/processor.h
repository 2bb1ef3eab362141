/* The instruction sets that the kernels were compiled for. levels.py generates the table. */
#ifndef GQA_PROCESSOR_H
#define GQA_PROCESSOR_H

/* The words in which a processor reports its features, one bit for each. */
enum gqa_word {
  GQA_CPUID_1_ECX, GQA_CPUID_7_EBX, GQA_CPUID_7_ECX, GQA_CPUID_7_EDX, GQA_CPUID_7_1_EAX,
  GQA_CPUID_7_1_EDX, GQA_CPUID_EXTENDED_ECX, GQA_HWCAP, GQA_HWCAP2, GQA_WORDS
};
/* Bits of XCR0. */
enum { GQA_YMM = 0x6, GQA_ZMM = 0xe6, GQA_APX = 1 << 19 };

typedef struct {
  const char* name;
  enum gqa_word word;
  int bit;
  unsigned registers;
} gqa_feature;

typedef struct {
  const char* name;
  const gqa_feature* features; /* up to one without a name */
} gqa_level_info;

extern const gqa_level_info gqa_levels[]; /* the most portable first, up to one without a name */
extern _Atomic int gqa_level;             /* the one whose kernels run */

/* Sets gqa_level. Fails if this processor can run none. */
int gqa_choose_level(void);

#endif
