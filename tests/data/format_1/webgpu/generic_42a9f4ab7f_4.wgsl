// generic_42a9f4ab7f_4
// For example, step 1 of program 0 in plan.json:
//   n0 = ((input_ids.shape[0] + 128) - 1) // 128
//   runs if (min(!(attention_mask.shape[1] < 32), !((attention_mask.shape[1] * 32) < input_ids.shape[0])) == 0) && (0 < n0)
//   sizes.blocks = n0
//   sizes.blocks_x = n0
//   sizes.blocks_y = 1
//   sizes.v_1 = input_ids.shape[0]
//   sizes.v_2 = attention_mask.shape[1]
//   binding 1 = attention_mask
//   binding 2 = workspace[0], of max(input_ids.shape[0] * 8, (input_ids.shape[0] * input_ids.shape[1]) * 64) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  v_1: i32,
  v_2: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> v_3: array<vec2<u32>>; // int64
@group(0) @binding(2) var<storage, read_write> v_4: array<vec2<u32>>; // int64

fn saturated(x: vec2<i32>) -> i32 {
  return select(0x7fffffff ^ (x.y >> 31u), x.x, x.y == (x.x >> 31u));
}

@compute @workgroup_size(128)
fn main(
  @builtin(local_invocation_index) local: u32,
  @builtin(workgroup_id) workgroup: vec3<u32>,
  @builtin(num_workgroups) dispatched: vec3<u32>,
) {
  let block = workgroup.y * dispatched.x + workgroup.x;
  if block >= sizes.blocks { return; }
  let thread = i32(local);
  let block_x = i32(block % sizes.blocks_x);
  let block_y = i32(block / sizes.blocks_x % sizes.blocks_y);
  let block_z = i32(block / (sizes.blocks_x * sizes.blocks_y));
  if ((block_x * 128) + thread) < sizes.v_1 {
    let v_5 = (block_x * 128) + thread;
    let v_6 = 0;
    let v_7 = v_6;
    v_4[v_5] = vec2(u32(v_7), u32(v_7 >> 31u));
    for (var i_1 = 0; i_1 < sizes.v_2; i_1++) {
      let v_8 = saturated(vec2<i32>(v_4[v_5])) + saturated(vec2<i32>(v_3[((v_5 * sizes.v_2) + i_1)]));
      let v_9 = v_8;
      v_4[v_5] = vec2(u32(v_9), u32(v_9 >> 31u));
    }
  }
}
