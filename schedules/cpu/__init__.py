"""CPU kernels: explicit SIMD, sized from the vector width and the register count."""
