"""`python -m gqa_compiler` is `gqac`."""

from gqa_compiler.cli import main

if __name__ == "__main__":
    main()
