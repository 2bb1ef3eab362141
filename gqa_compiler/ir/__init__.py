"""The compiler's representations: Relax operators, sizes, weights and the plan."""
