"""The folders mirror gqa_compiler/. Shared code is in helpers/, and stored files are in data/."""
