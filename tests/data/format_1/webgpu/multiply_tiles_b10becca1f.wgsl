// multiply_tiles_b10becca1f
// For example, step 38 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 32) - 1) // 32
//   n2 = n0 * 64
//   runs if (((1 < n0) && (32 < n0)) && !(32768 < n0)) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[0], of max(input_ids.shape[0] * 8, n2) bytes
//   binding 2 = 1024 bytes of the weights, from 14080
//   binding 3 = workspace[1], of max(max(max(input_ids.shape[0] * 4, n0 * 128), n2), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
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
@group(0) @binding(3) var<storage, read_write> output_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 256>;
var<workgroup> tile_2: array<vec4<f32>, 512>;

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
  let v_1 = block_x * 32;
  let v_2 = (thread >> 4u) * 4;
  let v_3 = i32(u32(thread) % 16u);
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(0.0f);
  var r_2: vec4<f32>;
  r_2 = vec4<f32>(0.0f);
  var r_3: vec4<f32>;
  r_3 = vec4<f32>(0.0f);
  var r_4: vec4<f32>;
  r_4 = vec4<f32>(0.0f);
  for (var i_1 = 0; i_1 < 1; i_1++) {
    let v_4 = i_1 * 32;
    let v_5 = i32(u32(thread) % 128u);
    let v_6 = v_4 + (i32(u32(v_5) % 8u) * 4);
    let v_7 = x_1[(((min(v_1 + (v_5 >> 3u), sizes.rows_1 - 1) * 16) + v_6) >> 2u)];
    let v_8 = select(vec4<f32>(0.0f), v_7, v_6 < 16);
    tile_1[v_5] = v_8;
    let v_9 = i32(u32(thread) % 128u) + 128;
    let v_10 = v_4 + (i32(u32(v_9) % 8u) * 4);
    let v_11 = x_1[(((min(v_1 + (v_9 >> 3u), sizes.rows_1 - 1) * 16) + v_10) >> 2u)];
    let v_12 = select(vec4<f32>(0.0f), v_11, v_10 < 16);
    tile_1[v_9] = v_12;
    let v_13 = i32(u32(thread) % 128u);
    let v_14 = (v_13 >> 4u) * 4;
    let v_15 = i32(u32(v_13) % 16u);
    let v_16 = min(v_4 + v_14, 12);
    let v_17 = min((block_y * 64) + (v_15 * 4), 12);
    let v_18 = i32(u32(v_17) % 16u);
    let v_19 = ((((v_17 >> 4u) * 16) + v_16) * 16) + v_18;
    let v_20 = weights_1[(v_19 >> 2u)];
    let v_21 = weights_1[((v_19 >> 2u) + 4)];
    let v_22 = weights_1[((v_19 >> 2u) + 8)];
    let v_23 = weights_1[((v_19 >> 2u) + 12)];
    tile_2[((v_14 * 16) + v_15)] = v_20;
    tile_2[(((v_14 * 16) + v_15) + 16)] = v_21;
    tile_2[(((v_14 * 16) + v_15) + 32)] = v_22;
    tile_2[(((v_14 * 16) + v_15) + 48)] = v_23;
    workgroupBarrier();
    let v_24 = tile_2[v_3];
    let v_25 = tile_2[(v_3 + 16)];
    let v_26 = tile_2[(v_3 + 32)];
    let v_27 = tile_2[(v_3 + 48)];
    let v_28 = tile_1[(v_2 * 8)];
    r_1 = (v_27 * vec4<f32>(v_28.w)) + ((v_26 * vec4<f32>(v_28.z)) + ((v_25 * vec4<f32>(v_28.y)) + ((v_24 * vec4<f32>(v_28.x)) + r_1)));
    let v_29 = tile_1[((v_2 * 8) + 8)];
    r_2 = (v_27 * vec4<f32>(v_29.w)) + ((v_26 * vec4<f32>(v_29.z)) + ((v_25 * vec4<f32>(v_29.y)) + ((v_24 * vec4<f32>(v_29.x)) + r_2)));
    let v_30 = tile_1[((v_2 * 8) + 16)];
    r_3 = (v_27 * vec4<f32>(v_30.w)) + ((v_26 * vec4<f32>(v_30.z)) + ((v_25 * vec4<f32>(v_30.y)) + ((v_24 * vec4<f32>(v_30.x)) + r_3)));
    let v_31 = tile_1[((v_2 * 8) + 24)];
    r_4 = (v_27 * vec4<f32>(v_31.w)) + ((v_26 * vec4<f32>(v_31.z)) + ((v_25 * vec4<f32>(v_31.y)) + ((v_24 * vec4<f32>(v_31.x)) + r_4)));
    let v_32 = tile_2[(v_3 + 64)];
    let v_33 = tile_2[(v_3 + 80)];
    let v_34 = tile_2[(v_3 + 96)];
    let v_35 = tile_2[(v_3 + 112)];
    let v_36 = tile_1[((v_2 * 8) + 1)];
    r_1 = (v_35 * vec4<f32>(v_36.w)) + ((v_34 * vec4<f32>(v_36.z)) + ((v_33 * vec4<f32>(v_36.y)) + ((v_32 * vec4<f32>(v_36.x)) + r_1)));
    let v_37 = tile_1[((v_2 * 8) + 9)];
    r_2 = (v_35 * vec4<f32>(v_37.w)) + ((v_34 * vec4<f32>(v_37.z)) + ((v_33 * vec4<f32>(v_37.y)) + ((v_32 * vec4<f32>(v_37.x)) + r_2)));
    let v_38 = tile_1[((v_2 * 8) + 17)];
    r_3 = (v_35 * vec4<f32>(v_38.w)) + ((v_34 * vec4<f32>(v_38.z)) + ((v_33 * vec4<f32>(v_38.y)) + ((v_32 * vec4<f32>(v_38.x)) + r_3)));
    let v_39 = tile_1[((v_2 * 8) + 25)];
    r_4 = (v_35 * vec4<f32>(v_39.w)) + ((v_34 * vec4<f32>(v_39.z)) + ((v_33 * vec4<f32>(v_39.y)) + ((v_32 * vec4<f32>(v_39.x)) + r_4)));
    let v_40 = tile_2[(v_3 + 128)];
    let v_41 = tile_2[(v_3 + 144)];
    let v_42 = tile_2[(v_3 + 160)];
    let v_43 = tile_2[(v_3 + 176)];
    let v_44 = tile_1[((v_2 * 8) + 2)];
    r_1 = (v_43 * vec4<f32>(v_44.w)) + ((v_42 * vec4<f32>(v_44.z)) + ((v_41 * vec4<f32>(v_44.y)) + ((v_40 * vec4<f32>(v_44.x)) + r_1)));
    let v_45 = tile_1[((v_2 * 8) + 10)];
    r_2 = (v_43 * vec4<f32>(v_45.w)) + ((v_42 * vec4<f32>(v_45.z)) + ((v_41 * vec4<f32>(v_45.y)) + ((v_40 * vec4<f32>(v_45.x)) + r_2)));
    let v_46 = tile_1[((v_2 * 8) + 18)];
    r_3 = (v_43 * vec4<f32>(v_46.w)) + ((v_42 * vec4<f32>(v_46.z)) + ((v_41 * vec4<f32>(v_46.y)) + ((v_40 * vec4<f32>(v_46.x)) + r_3)));
    let v_47 = tile_1[((v_2 * 8) + 26)];
    r_4 = (v_43 * vec4<f32>(v_47.w)) + ((v_42 * vec4<f32>(v_47.z)) + ((v_41 * vec4<f32>(v_47.y)) + ((v_40 * vec4<f32>(v_47.x)) + r_4)));
    let v_48 = tile_2[(v_3 + 192)];
    let v_49 = tile_2[(v_3 + 208)];
    let v_50 = tile_2[(v_3 + 224)];
    let v_51 = tile_2[(v_3 + 240)];
    let v_52 = tile_1[((v_2 * 8) + 3)];
    r_1 = (v_51 * vec4<f32>(v_52.w)) + ((v_50 * vec4<f32>(v_52.z)) + ((v_49 * vec4<f32>(v_52.y)) + ((v_48 * vec4<f32>(v_52.x)) + r_1)));
    let v_53 = tile_1[((v_2 * 8) + 11)];
    r_2 = (v_51 * vec4<f32>(v_53.w)) + ((v_50 * vec4<f32>(v_53.z)) + ((v_49 * vec4<f32>(v_53.y)) + ((v_48 * vec4<f32>(v_53.x)) + r_2)));
    let v_54 = tile_1[((v_2 * 8) + 19)];
    r_3 = (v_51 * vec4<f32>(v_54.w)) + ((v_50 * vec4<f32>(v_54.z)) + ((v_49 * vec4<f32>(v_54.y)) + ((v_48 * vec4<f32>(v_54.x)) + r_3)));
    let v_55 = tile_1[((v_2 * 8) + 27)];
    r_4 = (v_51 * vec4<f32>(v_55.w)) + ((v_50 * vec4<f32>(v_55.z)) + ((v_49 * vec4<f32>(v_55.y)) + ((v_48 * vec4<f32>(v_55.x)) + r_4)));
    let v_56 = tile_2[(v_3 + 256)];
    let v_57 = tile_2[(v_3 + 272)];
    let v_58 = tile_2[(v_3 + 288)];
    let v_59 = tile_2[(v_3 + 304)];
    let v_60 = tile_1[((v_2 * 8) + 4)];
    r_1 = (v_59 * vec4<f32>(v_60.w)) + ((v_58 * vec4<f32>(v_60.z)) + ((v_57 * vec4<f32>(v_60.y)) + ((v_56 * vec4<f32>(v_60.x)) + r_1)));
    let v_61 = tile_1[((v_2 * 8) + 12)];
    r_2 = (v_59 * vec4<f32>(v_61.w)) + ((v_58 * vec4<f32>(v_61.z)) + ((v_57 * vec4<f32>(v_61.y)) + ((v_56 * vec4<f32>(v_61.x)) + r_2)));
    let v_62 = tile_1[((v_2 * 8) + 20)];
    r_3 = (v_59 * vec4<f32>(v_62.w)) + ((v_58 * vec4<f32>(v_62.z)) + ((v_57 * vec4<f32>(v_62.y)) + ((v_56 * vec4<f32>(v_62.x)) + r_3)));
    let v_63 = tile_1[((v_2 * 8) + 28)];
    r_4 = (v_59 * vec4<f32>(v_63.w)) + ((v_58 * vec4<f32>(v_63.z)) + ((v_57 * vec4<f32>(v_63.y)) + ((v_56 * vec4<f32>(v_63.x)) + r_4)));
    let v_64 = tile_2[(v_3 + 320)];
    let v_65 = tile_2[(v_3 + 336)];
    let v_66 = tile_2[(v_3 + 352)];
    let v_67 = tile_2[(v_3 + 368)];
    let v_68 = tile_1[((v_2 * 8) + 5)];
    r_1 = (v_67 * vec4<f32>(v_68.w)) + ((v_66 * vec4<f32>(v_68.z)) + ((v_65 * vec4<f32>(v_68.y)) + ((v_64 * vec4<f32>(v_68.x)) + r_1)));
    let v_69 = tile_1[((v_2 * 8) + 13)];
    r_2 = (v_67 * vec4<f32>(v_69.w)) + ((v_66 * vec4<f32>(v_69.z)) + ((v_65 * vec4<f32>(v_69.y)) + ((v_64 * vec4<f32>(v_69.x)) + r_2)));
    let v_70 = tile_1[((v_2 * 8) + 21)];
    r_3 = (v_67 * vec4<f32>(v_70.w)) + ((v_66 * vec4<f32>(v_70.z)) + ((v_65 * vec4<f32>(v_70.y)) + ((v_64 * vec4<f32>(v_70.x)) + r_3)));
    let v_71 = tile_1[((v_2 * 8) + 29)];
    r_4 = (v_67 * vec4<f32>(v_71.w)) + ((v_66 * vec4<f32>(v_71.z)) + ((v_65 * vec4<f32>(v_71.y)) + ((v_64 * vec4<f32>(v_71.x)) + r_4)));
    let v_72 = tile_2[(v_3 + 384)];
    let v_73 = tile_2[(v_3 + 400)];
    let v_74 = tile_2[(v_3 + 416)];
    let v_75 = tile_2[(v_3 + 432)];
    let v_76 = tile_1[((v_2 * 8) + 6)];
    r_1 = (v_75 * vec4<f32>(v_76.w)) + ((v_74 * vec4<f32>(v_76.z)) + ((v_73 * vec4<f32>(v_76.y)) + ((v_72 * vec4<f32>(v_76.x)) + r_1)));
    let v_77 = tile_1[((v_2 * 8) + 14)];
    r_2 = (v_75 * vec4<f32>(v_77.w)) + ((v_74 * vec4<f32>(v_77.z)) + ((v_73 * vec4<f32>(v_77.y)) + ((v_72 * vec4<f32>(v_77.x)) + r_2)));
    let v_78 = tile_1[((v_2 * 8) + 22)];
    r_3 = (v_75 * vec4<f32>(v_78.w)) + ((v_74 * vec4<f32>(v_78.z)) + ((v_73 * vec4<f32>(v_78.y)) + ((v_72 * vec4<f32>(v_78.x)) + r_3)));
    let v_79 = tile_1[((v_2 * 8) + 30)];
    r_4 = (v_75 * vec4<f32>(v_79.w)) + ((v_74 * vec4<f32>(v_79.z)) + ((v_73 * vec4<f32>(v_79.y)) + ((v_72 * vec4<f32>(v_79.x)) + r_4)));
    let v_80 = tile_2[(v_3 + 448)];
    let v_81 = tile_2[(v_3 + 464)];
    let v_82 = tile_2[(v_3 + 480)];
    let v_83 = tile_2[(v_3 + 496)];
    let v_84 = tile_1[((v_2 * 8) + 7)];
    r_1 = (v_83 * vec4<f32>(v_84.w)) + ((v_82 * vec4<f32>(v_84.z)) + ((v_81 * vec4<f32>(v_84.y)) + ((v_80 * vec4<f32>(v_84.x)) + r_1)));
    let v_85 = tile_1[((v_2 * 8) + 15)];
    r_2 = (v_83 * vec4<f32>(v_85.w)) + ((v_82 * vec4<f32>(v_85.z)) + ((v_81 * vec4<f32>(v_85.y)) + ((v_80 * vec4<f32>(v_85.x)) + r_2)));
    let v_86 = tile_1[((v_2 * 8) + 23)];
    r_3 = (v_83 * vec4<f32>(v_86.w)) + ((v_82 * vec4<f32>(v_86.z)) + ((v_81 * vec4<f32>(v_86.y)) + ((v_80 * vec4<f32>(v_86.x)) + r_3)));
    let v_87 = tile_1[((v_2 * 8) + 31)];
    r_4 = (v_83 * vec4<f32>(v_87.w)) + ((v_82 * vec4<f32>(v_87.z)) + ((v_81 * vec4<f32>(v_87.y)) + ((v_80 * vec4<f32>(v_87.x)) + r_4)));
    workgroupBarrier();
  }
  let v_88 = v_1 + v_2;
  let v_89 = (block_y * 64) + (v_3 * 4);
  if (v_88 < sizes.rows_1) & (v_89 < 16) {
    let v_90 = (v_88 * 16) + v_89;
    let v_91 = r_1;
    output_1[(v_90 >> 2u)] = v_91;
  }
  let v_92 = (v_1 + v_2) + 1;
  let v_93 = (block_y * 64) + (v_3 * 4);
  if (v_92 < sizes.rows_1) & (v_93 < 16) {
    let v_94 = (v_92 * 16) + v_93;
    let v_95 = r_2;
    output_1[(v_94 >> 2u)] = v_95;
  }
  let v_96 = (v_1 + v_2) + 2;
  let v_97 = (block_y * 64) + (v_3 * 4);
  if (v_96 < sizes.rows_1) & (v_97 < 16) {
    let v_98 = (v_96 * 16) + v_97;
    let v_99 = r_3;
    output_1[(v_98 >> 2u)] = v_99;
  }
  let v_100 = (v_1 + v_2) + 3;
  let v_101 = (block_y * 64) + (v_3 * 4);
  if (v_100 < sizes.rows_1) & (v_101 < 16) {
    let v_102 = (v_100 * 16) + v_101;
    let v_103 = r_4;
    output_1[(v_102 >> 2u)] = v_103;
  }
}
