/* The instruction sets that the kernels were compiled for. features.py generates the table. */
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

extern const gqa_feature gqa_features[]; /* up to one without a name */

/* Fails if this processor lacks one of them. */
int gqa_check_processor(void);

#endif
