// multiply_tiles_f70342f6ac
// For example, step 35 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 64) - 1) // 64
//   n2 = n0 * 64
//   runs if (((1 < n0) && (32 < n0)) && (16384 < n0)) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n0 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
//   binding 2 = 1024 bytes of the weights, from 12032
//   binding 3 = 1024 bytes of the weights, from 13056
//   binding 4 = workspace[0], of max(input_ids.shape[0] * 8, n2) bytes
// Dispatch `sizes.blocks` workgroups or more, along x and y.
// A buffer's comment is the type of the elements that are packed into it.

struct Sizes {
  blocks: u32,
  blocks_x: u32,
  blocks_y: u32,
  rows_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> x_1: array<vec4<f32>>; // float32
@group(0) @binding(2) var<storage, read> weights_1: array<vec4<f32>>; // float32
@group(0) @binding(3) var<storage, read> weights_2: array<vec4<f32>>; // float32
@group(0) @binding(4) var<storage, read_write> output_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 256>;
var<workgroup> tile_2: array<vec4<f32>, 256>;
var<workgroup> tile_3: array<vec4<f32>, 256>;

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
  let v_1 = block_x * 64;
  let v_2 = (thread >> 4u) * 8;
  let v_3 = i32(u32(thread) % 16u);
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(0.0f);
  var r_2: vec4<f32>;
  r_2 = vec4<f32>(0.0f);
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  var r_4: vec4<f32>;
  r_4 = vec4<f32>(0.0f);
  var r_5: vec4<f32>;
  r_5 = vec4<f32>(0.0f);
  var r_6: vec4<f32>;
  r_6 = vec4<f32>(0.0f);
  var r_7: vec4<f32>;
  r_7 = vec4<f32>(0.0f);
  var r_8: vec4<f32>;
  r_8 = vec4<f32>(0.0f);
  var r_9: vec4<f32>;
  r_9 = vec4<f32>(0.0f);
  var r_10: vec4<f32>;
  r_10 = vec4<f32>(0.0f);
  var r_11: vec4<f32>;
  r_11 = vec4<f32>(0.0f);
  var r_12: vec4<f32>;
  r_12 = vec4<f32>(0.0f);
  var r_13: vec4<f32>;
  r_13 = vec4<f32>(0.0f);
  var r_14: vec4<f32>;
  r_14 = vec4<f32>(0.0f);
  var r_15: vec4<f32>;
  r_15 = vec4<f32>(0.0f);
  var r_16: vec4<f32>;
  r_16 = vec4<f32>(0.0f);
  for (var i_1 = 0; i_1 < 1; i_1++) {
    let v_4 = i_1 * 16;
    let v_5 = i32(u32(thread) % 128u);
    let v_6 = v_4 + (i32(u32(v_5) % 4u) * 4);
    let v_7 = x_1[(((min(v_1 + (v_5 >> 2u), sizes.rows_1 - 1) * 16) + v_6) >> 2u)];
    tile_1[v_5] = v_7;
    let v_8 = i32(u32(thread) % 128u) + 128;
    let v_9 = v_4 + (i32(u32(v_8) % 4u) * 4);
    let v_10 = x_1[(((min(v_1 + (v_8 >> 2u), sizes.rows_1 - 1) * 16) + v_9) >> 2u)];
    tile_1[v_8] = v_10;
    let v_11 = i32(u32(thread) % 128u);
    if v_11 < 64 {
      let v_12 = (v_11 >> 4u) * 4;
      let v_13 = i32(u32(v_11) % 16u);
      let v_14 = min(v_4 + v_12, 12);
      let v_15 = min((block_y * 64) + (v_13 * 4), 12);
      let v_16 = i32(u32(v_15) % 16u);
      let v_17 = ((((v_15 >> 4u) * 16) + v_14) * 16) + v_16;
      let v_18 = weights_1[(v_17 >> 2u)];
      let v_19 = weights_1[((v_17 >> 2u) + 4)];
      let v_20 = weights_1[((v_17 >> 2u) + 8)];
      let v_21 = weights_1[((v_17 >> 2u) + 12)];
      tile_2[((v_12 * 16) + v_13)] = v_18;
      tile_2[(((v_12 * 16) + v_13) + 16)] = v_19;
      tile_2[(((v_12 * 16) + v_13) + 32)] = v_20;
      tile_2[(((v_12 * 16) + v_13) + 48)] = v_21;
    }
    let v_22 = i32(u32(thread + 64) % 128u);
    if v_22 < 64 {
      let v_23 = (v_22 >> 4u) * 4;
      let v_24 = i32(u32(v_22) % 16u);
      let v_25 = min(v_4 + v_23, 12);
      let v_26 = min((block_y * 64) + (v_24 * 4), 12);
      let v_27 = i32(u32(v_26) % 16u);
      let v_28 = ((((v_26 >> 4u) * 16) + v_25) * 16) + v_27;
      let v_29 = weights_2[(v_28 >> 2u)];
      let v_30 = weights_2[((v_28 >> 2u) + 4)];
      let v_31 = weights_2[((v_28 >> 2u) + 8)];
      let v_32 = weights_2[((v_28 >> 2u) + 12)];
      tile_3[((v_23 * 16) + v_24)] = v_29;
      tile_3[(((v_23 * 16) + v_24) + 16)] = v_30;
      tile_3[(((v_23 * 16) + v_24) + 32)] = v_31;
      tile_3[(((v_23 * 16) + v_24) + 48)] = v_32;
    }
    workgroupBarrier();
    let v_33 = tile_2[v_3];
    let v_34 = tile_2[(v_3 + 16)];
    let v_35 = tile_2[(v_3 + 32)];
    let v_36 = tile_2[(v_3 + 48)];
    let v_37 = tile_3[v_3];
    let v_38 = tile_3[(v_3 + 16)];
    let v_39 = tile_3[(v_3 + 32)];
    let v_40 = tile_3[(v_3 + 48)];
    let v_41 = tile_1[(v_2 * 4)];
    r_1 = (v_36 * vec4<f32>(v_41.w)) + ((v_35 * vec4<f32>(v_41.z)) + ((v_34 * vec4<f32>(v_41.y)) + ((v_33 * vec4<f32>(v_41.x)) + r_1)));
    r_2 = (v_40 * vec4<f32>(v_41.w)) + ((v_39 * vec4<f32>(v_41.z)) + ((v_38 * vec4<f32>(v_41.y)) + ((v_37 * vec4<f32>(v_41.x)) + r_2)));
    let v_42 = tile_1[((v_2 * 4) + 4)];
    r_3 = (v_36 * vec4<f32>(v_42.w)) + ((v_35 * vec4<f32>(v_42.z)) + ((v_34 * vec4<f32>(v_42.y)) + ((v_33 * vec4<f32>(v_42.x)) + r_3)));
    r_4 = (v_40 * vec4<f32>(v_42.w)) + ((v_39 * vec4<f32>(v_42.z)) + ((v_38 * vec4<f32>(v_42.y)) + ((v_37 * vec4<f32>(v_42.x)) + r_4)));
    let v_43 = tile_1[((v_2 * 4) + 8)];
    r_5 = (v_36 * vec4<f32>(v_43.w)) + ((v_35 * vec4<f32>(v_43.z)) + ((v_34 * vec4<f32>(v_43.y)) + ((v_33 * vec4<f32>(v_43.x)) + r_5)));
    r_6 = (v_40 * vec4<f32>(v_43.w)) + ((v_39 * vec4<f32>(v_43.z)) + ((v_38 * vec4<f32>(v_43.y)) + ((v_37 * vec4<f32>(v_43.x)) + r_6)));
    let v_44 = tile_1[((v_2 * 4) + 12)];
    r_7 = (v_36 * vec4<f32>(v_44.w)) + ((v_35 * vec4<f32>(v_44.z)) + ((v_34 * vec4<f32>(v_44.y)) + ((v_33 * vec4<f32>(v_44.x)) + r_7)));
    r_8 = (v_40 * vec4<f32>(v_44.w)) + ((v_39 * vec4<f32>(v_44.z)) + ((v_38 * vec4<f32>(v_44.y)) + ((v_37 * vec4<f32>(v_44.x)) + r_8)));
    let v_45 = tile_1[((v_2 * 4) + 16)];
    r_9 = (v_36 * vec4<f32>(v_45.w)) + ((v_35 * vec4<f32>(v_45.z)) + ((v_34 * vec4<f32>(v_45.y)) + ((v_33 * vec4<f32>(v_45.x)) + r_9)));
    r_10 = (v_40 * vec4<f32>(v_45.w)) + ((v_39 * vec4<f32>(v_45.z)) + ((v_38 * vec4<f32>(v_45.y)) + ((v_37 * vec4<f32>(v_45.x)) + r_10)));
    let v_46 = tile_1[((v_2 * 4) + 20)];
    r_11 = (v_36 * vec4<f32>(v_46.w)) + ((v_35 * vec4<f32>(v_46.z)) + ((v_34 * vec4<f32>(v_46.y)) + ((v_33 * vec4<f32>(v_46.x)) + r_11)));
    r_12 = (v_40 * vec4<f32>(v_46.w)) + ((v_39 * vec4<f32>(v_46.z)) + ((v_38 * vec4<f32>(v_46.y)) + ((v_37 * vec4<f32>(v_46.x)) + r_12)));
    let v_47 = tile_1[((v_2 * 4) + 24)];
    r_13 = (v_36 * vec4<f32>(v_47.w)) + ((v_35 * vec4<f32>(v_47.z)) + ((v_34 * vec4<f32>(v_47.y)) + ((v_33 * vec4<f32>(v_47.x)) + r_13)));
    r_14 = (v_40 * vec4<f32>(v_47.w)) + ((v_39 * vec4<f32>(v_47.z)) + ((v_38 * vec4<f32>(v_47.y)) + ((v_37 * vec4<f32>(v_47.x)) + r_14)));
    let v_48 = tile_1[((v_2 * 4) + 28)];
    r_15 = (v_36 * vec4<f32>(v_48.w)) + ((v_35 * vec4<f32>(v_48.z)) + ((v_34 * vec4<f32>(v_48.y)) + ((v_33 * vec4<f32>(v_48.x)) + r_15)));
    r_16 = (v_40 * vec4<f32>(v_48.w)) + ((v_39 * vec4<f32>(v_48.z)) + ((v_38 * vec4<f32>(v_48.y)) + ((v_37 * vec4<f32>(v_48.x)) + r_16)));
    let v_49 = tile_2[(v_3 + 64)];
    let v_50 = tile_2[(v_3 + 80)];
    let v_51 = tile_2[(v_3 + 96)];
    let v_52 = tile_2[(v_3 + 112)];
    let v_53 = tile_3[(v_3 + 64)];
    let v_54 = tile_3[(v_3 + 80)];
    let v_55 = tile_3[(v_3 + 96)];
    let v_56 = tile_3[(v_3 + 112)];
    let v_57 = tile_1[((v_2 * 4) + 1)];
    r_1 = (v_52 * vec4<f32>(v_57.w)) + ((v_51 * vec4<f32>(v_57.z)) + ((v_50 * vec4<f32>(v_57.y)) + ((v_49 * vec4<f32>(v_57.x)) + r_1)));
    r_2 = (v_56 * vec4<f32>(v_57.w)) + ((v_55 * vec4<f32>(v_57.z)) + ((v_54 * vec4<f32>(v_57.y)) + ((v_53 * vec4<f32>(v_57.x)) + r_2)));
    let v_58 = tile_1[((v_2 * 4) + 5)];
    r_3 = (v_52 * vec4<f32>(v_58.w)) + ((v_51 * vec4<f32>(v_58.z)) + ((v_50 * vec4<f32>(v_58.y)) + ((v_49 * vec4<f32>(v_58.x)) + r_3)));
    r_4 = (v_56 * vec4<f32>(v_58.w)) + ((v_55 * vec4<f32>(v_58.z)) + ((v_54 * vec4<f32>(v_58.y)) + ((v_53 * vec4<f32>(v_58.x)) + r_4)));
    let v_59 = tile_1[((v_2 * 4) + 9)];
    r_5 = (v_52 * vec4<f32>(v_59.w)) + ((v_51 * vec4<f32>(v_59.z)) + ((v_50 * vec4<f32>(v_59.y)) + ((v_49 * vec4<f32>(v_59.x)) + r_5)));
    r_6 = (v_56 * vec4<f32>(v_59.w)) + ((v_55 * vec4<f32>(v_59.z)) + ((v_54 * vec4<f32>(v_59.y)) + ((v_53 * vec4<f32>(v_59.x)) + r_6)));
    let v_60 = tile_1[((v_2 * 4) + 13)];
    r_7 = (v_52 * vec4<f32>(v_60.w)) + ((v_51 * vec4<f32>(v_60.z)) + ((v_50 * vec4<f32>(v_60.y)) + ((v_49 * vec4<f32>(v_60.x)) + r_7)));
    r_8 = (v_56 * vec4<f32>(v_60.w)) + ((v_55 * vec4<f32>(v_60.z)) + ((v_54 * vec4<f32>(v_60.y)) + ((v_53 * vec4<f32>(v_60.x)) + r_8)));
    let v_61 = tile_1[((v_2 * 4) + 17)];
    r_9 = (v_52 * vec4<f32>(v_61.w)) + ((v_51 * vec4<f32>(v_61.z)) + ((v_50 * vec4<f32>(v_61.y)) + ((v_49 * vec4<f32>(v_61.x)) + r_9)));
    r_10 = (v_56 * vec4<f32>(v_61.w)) + ((v_55 * vec4<f32>(v_61.z)) + ((v_54 * vec4<f32>(v_61.y)) + ((v_53 * vec4<f32>(v_61.x)) + r_10)));
    let v_62 = tile_1[((v_2 * 4) + 21)];
    r_11 = (v_52 * vec4<f32>(v_62.w)) + ((v_51 * vec4<f32>(v_62.z)) + ((v_50 * vec4<f32>(v_62.y)) + ((v_49 * vec4<f32>(v_62.x)) + r_11)));
    r_12 = (v_56 * vec4<f32>(v_62.w)) + ((v_55 * vec4<f32>(v_62.z)) + ((v_54 * vec4<f32>(v_62.y)) + ((v_53 * vec4<f32>(v_62.x)) + r_12)));
    let v_63 = tile_1[((v_2 * 4) + 25)];
    r_13 = (v_52 * vec4<f32>(v_63.w)) + ((v_51 * vec4<f32>(v_63.z)) + ((v_50 * vec4<f32>(v_63.y)) + ((v_49 * vec4<f32>(v_63.x)) + r_13)));
    r_14 = (v_56 * vec4<f32>(v_63.w)) + ((v_55 * vec4<f32>(v_63.z)) + ((v_54 * vec4<f32>(v_63.y)) + ((v_53 * vec4<f32>(v_63.x)) + r_14)));
    let v_64 = tile_1[((v_2 * 4) + 29)];
    r_15 = (v_52 * vec4<f32>(v_64.w)) + ((v_51 * vec4<f32>(v_64.z)) + ((v_50 * vec4<f32>(v_64.y)) + ((v_49 * vec4<f32>(v_64.x)) + r_15)));
    r_16 = (v_56 * vec4<f32>(v_64.w)) + ((v_55 * vec4<f32>(v_64.z)) + ((v_54 * vec4<f32>(v_64.y)) + ((v_53 * vec4<f32>(v_64.x)) + r_16)));
    let v_65 = tile_2[(v_3 + 128)];
    let v_66 = tile_2[(v_3 + 144)];
    let v_67 = tile_2[(v_3 + 160)];
    let v_68 = tile_2[(v_3 + 176)];
    let v_69 = tile_3[(v_3 + 128)];
    let v_70 = tile_3[(v_3 + 144)];
    let v_71 = tile_3[(v_3 + 160)];
    let v_72 = tile_3[(v_3 + 176)];
    let v_73 = tile_1[((v_2 * 4) + 2)];
    r_1 = (v_68 * vec4<f32>(v_73.w)) + ((v_67 * vec4<f32>(v_73.z)) + ((v_66 * vec4<f32>(v_73.y)) + ((v_65 * vec4<f32>(v_73.x)) + r_1)));
    r_2 = (v_72 * vec4<f32>(v_73.w)) + ((v_71 * vec4<f32>(v_73.z)) + ((v_70 * vec4<f32>(v_73.y)) + ((v_69 * vec4<f32>(v_73.x)) + r_2)));
    let v_74 = tile_1[((v_2 * 4) + 6)];
    r_3 = (v_68 * vec4<f32>(v_74.w)) + ((v_67 * vec4<f32>(v_74.z)) + ((v_66 * vec4<f32>(v_74.y)) + ((v_65 * vec4<f32>(v_74.x)) + r_3)));
    r_4 = (v_72 * vec4<f32>(v_74.w)) + ((v_71 * vec4<f32>(v_74.z)) + ((v_70 * vec4<f32>(v_74.y)) + ((v_69 * vec4<f32>(v_74.x)) + r_4)));
    let v_75 = tile_1[((v_2 * 4) + 10)];
    r_5 = (v_68 * vec4<f32>(v_75.w)) + ((v_67 * vec4<f32>(v_75.z)) + ((v_66 * vec4<f32>(v_75.y)) + ((v_65 * vec4<f32>(v_75.x)) + r_5)));
    r_6 = (v_72 * vec4<f32>(v_75.w)) + ((v_71 * vec4<f32>(v_75.z)) + ((v_70 * vec4<f32>(v_75.y)) + ((v_69 * vec4<f32>(v_75.x)) + r_6)));
    let v_76 = tile_1[((v_2 * 4) + 14)];
    r_7 = (v_68 * vec4<f32>(v_76.w)) + ((v_67 * vec4<f32>(v_76.z)) + ((v_66 * vec4<f32>(v_76.y)) + ((v_65 * vec4<f32>(v_76.x)) + r_7)));
    r_8 = (v_72 * vec4<f32>(v_76.w)) + ((v_71 * vec4<f32>(v_76.z)) + ((v_70 * vec4<f32>(v_76.y)) + ((v_69 * vec4<f32>(v_76.x)) + r_8)));
    let v_77 = tile_1[((v_2 * 4) + 18)];
    r_9 = (v_68 * vec4<f32>(v_77.w)) + ((v_67 * vec4<f32>(v_77.z)) + ((v_66 * vec4<f32>(v_77.y)) + ((v_65 * vec4<f32>(v_77.x)) + r_9)));
    r_10 = (v_72 * vec4<f32>(v_77.w)) + ((v_71 * vec4<f32>(v_77.z)) + ((v_70 * vec4<f32>(v_77.y)) + ((v_69 * vec4<f32>(v_77.x)) + r_10)));
    let v_78 = tile_1[((v_2 * 4) + 22)];
    r_11 = (v_68 * vec4<f32>(v_78.w)) + ((v_67 * vec4<f32>(v_78.z)) + ((v_66 * vec4<f32>(v_78.y)) + ((v_65 * vec4<f32>(v_78.x)) + r_11)));
    r_12 = (v_72 * vec4<f32>(v_78.w)) + ((v_71 * vec4<f32>(v_78.z)) + ((v_70 * vec4<f32>(v_78.y)) + ((v_69 * vec4<f32>(v_78.x)) + r_12)));
    let v_79 = tile_1[((v_2 * 4) + 26)];
    r_13 = (v_68 * vec4<f32>(v_79.w)) + ((v_67 * vec4<f32>(v_79.z)) + ((v_66 * vec4<f32>(v_79.y)) + ((v_65 * vec4<f32>(v_79.x)) + r_13)));
    r_14 = (v_72 * vec4<f32>(v_79.w)) + ((v_71 * vec4<f32>(v_79.z)) + ((v_70 * vec4<f32>(v_79.y)) + ((v_69 * vec4<f32>(v_79.x)) + r_14)));
    let v_80 = tile_1[((v_2 * 4) + 30)];
    r_15 = (v_68 * vec4<f32>(v_80.w)) + ((v_67 * vec4<f32>(v_80.z)) + ((v_66 * vec4<f32>(v_80.y)) + ((v_65 * vec4<f32>(v_80.x)) + r_15)));
    r_16 = (v_72 * vec4<f32>(v_80.w)) + ((v_71 * vec4<f32>(v_80.z)) + ((v_70 * vec4<f32>(v_80.y)) + ((v_69 * vec4<f32>(v_80.x)) + r_16)));
    let v_81 = tile_2[(v_3 + 192)];
    let v_82 = tile_2[(v_3 + 208)];
    let v_83 = tile_2[(v_3 + 224)];
    let v_84 = tile_2[(v_3 + 240)];
    let v_85 = tile_3[(v_3 + 192)];
    let v_86 = tile_3[(v_3 + 208)];
    let v_87 = tile_3[(v_3 + 224)];
    let v_88 = tile_3[(v_3 + 240)];
    let v_89 = tile_1[((v_2 * 4) + 3)];
    r_1 = (v_84 * vec4<f32>(v_89.w)) + ((v_83 * vec4<f32>(v_89.z)) + ((v_82 * vec4<f32>(v_89.y)) + ((v_81 * vec4<f32>(v_89.x)) + r_1)));
    r_2 = (v_88 * vec4<f32>(v_89.w)) + ((v_87 * vec4<f32>(v_89.z)) + ((v_86 * vec4<f32>(v_89.y)) + ((v_85 * vec4<f32>(v_89.x)) + r_2)));
    let v_90 = tile_1[((v_2 * 4) + 7)];
    r_3 = (v_84 * vec4<f32>(v_90.w)) + ((v_83 * vec4<f32>(v_90.z)) + ((v_82 * vec4<f32>(v_90.y)) + ((v_81 * vec4<f32>(v_90.x)) + r_3)));
    r_4 = (v_88 * vec4<f32>(v_90.w)) + ((v_87 * vec4<f32>(v_90.z)) + ((v_86 * vec4<f32>(v_90.y)) + ((v_85 * vec4<f32>(v_90.x)) + r_4)));
    let v_91 = tile_1[((v_2 * 4) + 11)];
    r_5 = (v_84 * vec4<f32>(v_91.w)) + ((v_83 * vec4<f32>(v_91.z)) + ((v_82 * vec4<f32>(v_91.y)) + ((v_81 * vec4<f32>(v_91.x)) + r_5)));
    r_6 = (v_88 * vec4<f32>(v_91.w)) + ((v_87 * vec4<f32>(v_91.z)) + ((v_86 * vec4<f32>(v_91.y)) + ((v_85 * vec4<f32>(v_91.x)) + r_6)));
    let v_92 = tile_1[((v_2 * 4) + 15)];
    r_7 = (v_84 * vec4<f32>(v_92.w)) + ((v_83 * vec4<f32>(v_92.z)) + ((v_82 * vec4<f32>(v_92.y)) + ((v_81 * vec4<f32>(v_92.x)) + r_7)));
    r_8 = (v_88 * vec4<f32>(v_92.w)) + ((v_87 * vec4<f32>(v_92.z)) + ((v_86 * vec4<f32>(v_92.y)) + ((v_85 * vec4<f32>(v_92.x)) + r_8)));
    let v_93 = tile_1[((v_2 * 4) + 19)];
    r_9 = (v_84 * vec4<f32>(v_93.w)) + ((v_83 * vec4<f32>(v_93.z)) + ((v_82 * vec4<f32>(v_93.y)) + ((v_81 * vec4<f32>(v_93.x)) + r_9)));
    r_10 = (v_88 * vec4<f32>(v_93.w)) + ((v_87 * vec4<f32>(v_93.z)) + ((v_86 * vec4<f32>(v_93.y)) + ((v_85 * vec4<f32>(v_93.x)) + r_10)));
    let v_94 = tile_1[((v_2 * 4) + 23)];
    r_11 = (v_84 * vec4<f32>(v_94.w)) + ((v_83 * vec4<f32>(v_94.z)) + ((v_82 * vec4<f32>(v_94.y)) + ((v_81 * vec4<f32>(v_94.x)) + r_11)));
    r_12 = (v_88 * vec4<f32>(v_94.w)) + ((v_87 * vec4<f32>(v_94.z)) + ((v_86 * vec4<f32>(v_94.y)) + ((v_85 * vec4<f32>(v_94.x)) + r_12)));
    let v_95 = tile_1[((v_2 * 4) + 27)];
    r_13 = (v_84 * vec4<f32>(v_95.w)) + ((v_83 * vec4<f32>(v_95.z)) + ((v_82 * vec4<f32>(v_95.y)) + ((v_81 * vec4<f32>(v_95.x)) + r_13)));
    r_14 = (v_88 * vec4<f32>(v_95.w)) + ((v_87 * vec4<f32>(v_95.z)) + ((v_86 * vec4<f32>(v_95.y)) + ((v_85 * vec4<f32>(v_95.x)) + r_14)));
    let v_96 = tile_1[((v_2 * 4) + 31)];
    r_15 = (v_84 * vec4<f32>(v_96.w)) + ((v_83 * vec4<f32>(v_96.z)) + ((v_82 * vec4<f32>(v_96.y)) + ((v_81 * vec4<f32>(v_96.x)) + r_15)));
    r_16 = (v_88 * vec4<f32>(v_96.w)) + ((v_87 * vec4<f32>(v_96.z)) + ((v_86 * vec4<f32>(v_96.y)) + ((v_85 * vec4<f32>(v_96.x)) + r_16)));
    workgroupBarrier();
  }
  let v_97 = v_1 + v_2;
  let v_98 = (block_y * 64) + (v_3 * 4);
  if (v_97 < sizes.rows_1) & (v_98 < 16) {
    let v_99 = (v_97 * 16) + v_98;
    let v_100 = r_1;
    let v_101 = r_2;
    let v_102 = min(vec4<f32>(126.0f), v_101 * vec4<f32>(-1.442695f));
    let v_103 = select(exp2(v_102), vec4<f32>(0.0f), v_102 < vec4<f32>(-126.0f));
    let v_104 = vec4<f32>(1.0f) / (v_103 + vec4<f32>(1.0f));
    let v_105 = v_101 * v_104;
    let v_106 = v_105 * v_100;
    output_1[(v_99 >> 2u)] = v_106;
  }
  let v_107 = (v_1 + v_2) + 1;
  let v_108 = (block_y * 64) + (v_3 * 4);
  if (v_107 < sizes.rows_1) & (v_108 < 16) {
    let v_109 = (v_107 * 16) + v_108;
    let v_110 = r_3;
    let v_111 = r_4;
    let v_112 = min(vec4<f32>(126.0f), v_111 * vec4<f32>(-1.442695f));
    let v_113 = select(exp2(v_112), vec4<f32>(0.0f), v_112 < vec4<f32>(-126.0f));
    let v_114 = vec4<f32>(1.0f) / (v_113 + vec4<f32>(1.0f));
    let v_115 = v_111 * v_114;
    let v_116 = v_115 * v_110;
    output_1[(v_109 >> 2u)] = v_116;
  }
  let v_117 = (v_1 + v_2) + 2;
  let v_118 = (block_y * 64) + (v_3 * 4);
  if (v_117 < sizes.rows_1) & (v_118 < 16) {
    let v_119 = (v_117 * 16) + v_118;
    let v_120 = r_5;
    let v_121 = r_6;
    let v_122 = min(vec4<f32>(126.0f), v_121 * vec4<f32>(-1.442695f));
    let v_123 = select(exp2(v_122), vec4<f32>(0.0f), v_122 < vec4<f32>(-126.0f));
    let v_124 = vec4<f32>(1.0f) / (v_123 + vec4<f32>(1.0f));
    let v_125 = v_121 * v_124;
    let v_126 = v_125 * v_120;
    output_1[(v_119 >> 2u)] = v_126;
  }
  let v_127 = (v_1 + v_2) + 3;
  let v_128 = (block_y * 64) + (v_3 * 4);
  if (v_127 < sizes.rows_1) & (v_128 < 16) {
    let v_129 = (v_127 * 16) + v_128;
    let v_130 = r_7;
    let v_131 = r_8;
    let v_132 = min(vec4<f32>(126.0f), v_131 * vec4<f32>(-1.442695f));
    let v_133 = select(exp2(v_132), vec4<f32>(0.0f), v_132 < vec4<f32>(-126.0f));
    let v_134 = vec4<f32>(1.0f) / (v_133 + vec4<f32>(1.0f));
    let v_135 = v_131 * v_134;
    let v_136 = v_135 * v_130;
    output_1[(v_129 >> 2u)] = v_136;
  }
  let v_137 = (v_1 + v_2) + 4;
  let v_138 = (block_y * 64) + (v_3 * 4);
  if (v_137 < sizes.rows_1) & (v_138 < 16) {
    let v_139 = (v_137 * 16) + v_138;
    let v_140 = r_9;
    let v_141 = r_10;
    let v_142 = min(vec4<f32>(126.0f), v_141 * vec4<f32>(-1.442695f));
    let v_143 = select(exp2(v_142), vec4<f32>(0.0f), v_142 < vec4<f32>(-126.0f));
    let v_144 = vec4<f32>(1.0f) / (v_143 + vec4<f32>(1.0f));
    let v_145 = v_141 * v_144;
    let v_146 = v_145 * v_140;
    output_1[(v_139 >> 2u)] = v_146;
  }
  let v_147 = (v_1 + v_2) + 5;
  let v_148 = (block_y * 64) + (v_3 * 4);
  if (v_147 < sizes.rows_1) & (v_148 < 16) {
    let v_149 = (v_147 * 16) + v_148;
    let v_150 = r_11;
    let v_151 = r_12;
    let v_152 = min(vec4<f32>(126.0f), v_151 * vec4<f32>(-1.442695f));
    let v_153 = select(exp2(v_152), vec4<f32>(0.0f), v_152 < vec4<f32>(-126.0f));
    let v_154 = vec4<f32>(1.0f) / (v_153 + vec4<f32>(1.0f));
    let v_155 = v_151 * v_154;
    let v_156 = v_155 * v_150;
    output_1[(v_149 >> 2u)] = v_156;
  }
  let v_157 = (v_1 + v_2) + 6;
  let v_158 = (block_y * 64) + (v_3 * 4);
  if (v_157 < sizes.rows_1) & (v_158 < 16) {
    let v_159 = (v_157 * 16) + v_158;
    let v_160 = r_13;
    let v_161 = r_14;
    let v_162 = min(vec4<f32>(126.0f), v_161 * vec4<f32>(-1.442695f));
    let v_163 = select(exp2(v_162), vec4<f32>(0.0f), v_162 < vec4<f32>(-126.0f));
    let v_164 = vec4<f32>(1.0f) / (v_163 + vec4<f32>(1.0f));
    let v_165 = v_161 * v_164;
    let v_166 = v_165 * v_160;
    output_1[(v_159 >> 2u)] = v_166;
  }
  let v_167 = (v_1 + v_2) + 7;
  let v_168 = (block_y * 64) + (v_3 * 4);
  if (v_167 < sizes.rows_1) & (v_168 < 16) {
    let v_169 = (v_167 * 16) + v_168;
    let v_170 = r_15;
    let v_171 = r_16;
    let v_172 = min(vec4<f32>(126.0f), v_171 * vec4<f32>(-1.442695f));
    let v_173 = select(exp2(v_172), vec4<f32>(0.0f), v_172 < vec4<f32>(-126.0f));
    let v_174 = vec4<f32>(1.0f) / (v_173 + vec4<f32>(1.0f));
    let v_175 = v_171 * v_174;
    let v_176 = v_175 * v_170;
    output_1[(v_169 >> 2u)] = v_176;
  }
}
