"""64-bit integers as pairs of words, the low one first. Indices and sizes need only one word."""

from __future__ import annotations

PAIR = "vec2<u32>"

# As in dialect.py. P stands for a pair.
FUNCTIONS = {
    "extended": "(x: i32) -> P { return bitcast<P>(vec2(x, x >> 31u)); }",
    "saturated": """(x: P) -> i32 {
  let words = bitcast<vec2<i32>>(x);
  return select(0x7fffffff ^ (words.y >> 31u), words.x, words.y == (words.x >> 31u));
}""",
    "add_pairs": """(a: P, b: P) -> P {
  return vec2(a.x + b.x, a.y + b.y + u32(a.x + b.x < a.x));
}""",
    "subtract_pairs": "(a: P, b: P) -> P { return vec2(a.x - b.x, a.y - b.y - u32(a.x < b.x)); }",
    "multiply_pairs": """(a: P, b: P) -> P {
  let low = vec2(a.x, b.x) & vec2(0xffffu);
  let high = vec2(a.x, b.x) >> vec2(16u);
  let first = high.x * low.y + ((low.x * low.y) >> 16u);
  let second = low.x * high.y + (first & 0xffffu);
  let carried = high.x * high.y + (first >> 16u) + (second >> 16u);
  return vec2(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}""",
    "is_below": "(a: P, b: P) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }",
    "is_below_signed": """(a: P, b: P) -> bool {
  return is_below#(a ^ vec2(0u, 0x80000000u), b ^ vec2(0u, 0x80000000u));
}""",
    # Negated if the word's top bit is set.
    "with_sign": """(x: P, word: u32) -> P {
  return select(x, subtract_pairs#(P(), x), word >= 0x80000000u);
}""",
    # The quotient, then the remainder.
    "divide_pairs": """(a: P, b: P) -> vec4<u32> {
  if (a.y | b.y) == 0u { return vec4(a.x / b.x, 0u, a.x % b.x, 0u); }
  var both = vec4(a, P());
  for (var i = 0; i < 64; i++) {
    both = (both << vec4(1u)) | vec4(0u, both.xyz >> vec3(31u));
    if !is_below#(both.zw, b) { both = vec4(both.x | 1u, both.y, subtract_pairs#(both.zw, b)); }
  }
  return both;
}""",
    "divide_pairs_signed": """(a: P, b: P) -> vec4<u32> {
  let both = divide_pairs#(with_sign#(a, a.y), with_sign#(b, b.y));
  return vec4(with_sign#(both.xy, a.y ^ b.y), with_sign#(both.zw, a.y));
}""",
    # The lowest bit stands for all that the shift drops, so that it is rounded once.
    "pair_as_float": """(x: P) -> f32 {
  if x.y == 0u { return f32(x.x); }
  let room = countLeadingZeros(x.y);
  let top = (x.y << room) | ((x.x >> 1u) >> (31u - room)) | u32((x.x << room) != 0u);
  return ldexp(f32(top), 32 - i32(room));
}""",
    "pair_as_float_signed": """(x: P) -> f32 {
  return pair_as_float#(with_sign#(x, x.y)) * select(1f, -1f, x.y >= 0x80000000u);
}""",
    "float_as_pair": """(x: f32) -> P {
  let high = floor(abs(x) * 0x1p-32f);
  return with_sign#(vec2(u32(abs(x) - high * 0x1p32f), u32(high)), bitcast<u32>(x));
}""",
}
