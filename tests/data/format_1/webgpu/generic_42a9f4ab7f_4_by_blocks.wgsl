// generic_42a9f4ab7f_4_by_blocks
// For example, step 0 of program 0 in plan.json:
//   runs if min(!(attention_mask.shape[1] < 32), !((attention_mask.shape[1] * 32) < input_ids.shape[0])) && (0 < input_ids.shape[0])
//   sizes.blocks = input_ids.shape[0]
//   sizes.blocks_x = input_ids.shape[0]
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
var<workgroup> tile_1: array<vec2<u32>, 256>;

fn saturated(x: vec2<i32>) -> i32 {
  return select(0x7fffffff ^ (x.y >> 31u), x.x, x.y == (x.x >> 31u));
}

@compute @workgroup_size(256)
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
  let v_5 = block_x;
  var r_1: i32;
  r_1 = 0;
  for (var i_1 = 0; i_1 < (((sizes.v_2 + 255) - thread) >> 8u); i_1++) {
    let v_6 = (i_1 * 256) + thread;
    let v_7 = v_6;
    r_1 = r_1 + saturated(vec2<i32>(v_3[((v_5 * sizes.v_2) + v_7)]));
  }
  let v_8 = r_1;
  tile_1[thread] = vec2(u32(v_8), u32(v_8 >> 31u));
  workgroupBarrier();
  if thread < 16 {
    let v_9 = ((((((((((((((saturated(vec2<i32>(tile_1[thread])) + saturated(vec2<i32>(tile_1[(thread + 16)]))) + saturated(vec2<i32>(tile_1[(thread + 32)]))) + saturated(vec2<i32>(tile_1[(thread + 48)]))) + saturated(vec2<i32>(tile_1[(thread + 64)]))) + saturated(vec2<i32>(tile_1[(thread + 80)]))) + saturated(vec2<i32>(tile_1[(thread + 96)]))) + saturated(vec2<i32>(tile_1[(thread + 112)]))) + saturated(vec2<i32>(tile_1[(thread + 128)]))) + saturated(vec2<i32>(tile_1[(thread + 144)]))) + saturated(vec2<i32>(tile_1[(thread + 160)]))) + saturated(vec2<i32>(tile_1[(thread + 176)]))) + saturated(vec2<i32>(tile_1[(thread + 192)]))) + saturated(vec2<i32>(tile_1[(thread + 208)]))) + saturated(vec2<i32>(tile_1[(thread + 224)]))) + saturated(vec2<i32>(tile_1[(thread + 240)]));
    let v_10 = v_9;
    tile_1[thread] = vec2(u32(v_10), u32(v_10 >> 31u));
  }
  workgroupBarrier();
  let v_11 = ((((((((((((((saturated(vec2<i32>(tile_1[0])) + saturated(vec2<i32>(tile_1[1]))) + saturated(vec2<i32>(tile_1[2]))) + saturated(vec2<i32>(tile_1[3]))) + saturated(vec2<i32>(tile_1[4]))) + saturated(vec2<i32>(tile_1[5]))) + saturated(vec2<i32>(tile_1[6]))) + saturated(vec2<i32>(tile_1[7]))) + saturated(vec2<i32>(tile_1[8]))) + saturated(vec2<i32>(tile_1[9]))) + saturated(vec2<i32>(tile_1[10]))) + saturated(vec2<i32>(tile_1[11]))) + saturated(vec2<i32>(tile_1[12]))) + saturated(vec2<i32>(tile_1[13]))) + saturated(vec2<i32>(tile_1[14]))) + saturated(vec2<i32>(tile_1[15]));
  if thread == 0 {
    let v_12 = 0 + v_11;
    let v_13 = v_12;
    v_4[v_5] = vec2(u32(v_13), u32(v_13 >> 31u));
  }
}
