"""Our Relax operators, each defined once. operator.py says what a definition holds."""
