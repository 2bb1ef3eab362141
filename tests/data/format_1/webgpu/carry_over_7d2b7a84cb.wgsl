// carry_over_7d2b7a84cb
// For example, step 0 of program 1 in plan.json:
//   n0 = max(past_key.shape[2], total_sequence_length[0])
//   n1 = (((n0 * 4) + 512) - 1) // 512
//   n2 = n1 * query.shape[0]
//   runs if !((inplace ? 2 : 9) == 2) && (0 < n2)
//   sizes.blocks = n2
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.rows_1 = n0
//   sizes.rows_2 = past_key.shape[2]
//   sizes.appended_1 = 0
//   sizes.parts_1 = n1
//   binding 1 = seqlens_k
//   binding 2 = inplace ? past_key : present_key
//   binding 3 = past_key
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  sequence_1: i32,
  past_rows_1: i32,
  table_rows_1: i32,
  total_1: i32,
  rows_1: i32,
  rows_2: i32,
  appended_1: i32,
  parts_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> seqlens_k_1: array<i32>; // int32
@group(0) @binding(2) var<storage, read_write> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(3) var<storage, read> keys_2: array<vec4<u32>>; // uint32

fn floor_divide(a: i32, b: i32) -> i32 {
  let q = a / b;
  return q - i32((q * b != a) & ((a < i32(0)) != (b < i32(0))));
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
  let v_1 = sizes.sequence_1;
  let v_2 = sizes.parts_1;
  let v_3 = seqlens_k_1[block_z];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  let v_5 = select(min(sizes.sequence_1, v_3 + 1), 0, v_4);
  let v_6 = select(v_3 + 1, 0, v_4);
  let v_7 = max(select(select(v_6 - v_5, v_6, false), v_6, sizes.appended_1 > 0), 0) * 4;
  let v_8 = sizes.rows_1 * 4;
  let v_9 = (((block_z + block_y) * sizes.rows_1) * 4) * 4;
  let v_10 = (((block_z + block_y) * sizes.rows_2) * 4) * 4;
  if true {
    let v_11 = floor_divide((v_8 + (v_2 * 128)) - 1, v_2 * 128);
    for (var i_1 = 0; i_1 < v_11; i_1++) {
      let v_12 = (((i_1 * v_2) + block_x) * 128) + thread;
      let v_13 = keys_2[((v_10 + (max(min(v_12, v_7 - 1), 0) * 4)) >> 2u)];
      if v_12 < v_8 {
        let v_14 = select(vec4<u32>(0u), v_13, v_12 < v_7);
        keys_1[((v_9 + (v_12 * 4)) >> 2u)] = v_14;
      }
    }
  }
}
