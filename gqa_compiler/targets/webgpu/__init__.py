"""The WebGPU target: WGSL modules, and a plan that says how to dispatch them."""
