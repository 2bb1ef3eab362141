// multiply_tiles_3e07b1b0bf
// For example, step 8 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 64) - 1) // 64
//   n2 = n0 * 64
//   runs if (((1 < n0) && (32 < n0)) && (8192 < n0)) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[2], of max(n2, input_ids.shape[0] * 4) bytes
//   binding 2 = 4096 bytes of the weights, from 1536
//   binding 3 = workspace[3], of max(n0 * 256, n2) bytes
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
var<workgroup> tile_1: array<vec4<f32>, 512>;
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
    let v_13 = i32(u32(thread) % 128u) + 256;
    let v_14 = v_4 + (i32(u32(v_13) % 8u) * 4);
    let v_15 = x_1[(((min(v_1 + (v_13 >> 3u), sizes.rows_1 - 1) * 16) + v_14) >> 2u)];
    let v_16 = select(vec4<f32>(0.0f), v_15, v_14 < 16);
    tile_1[v_13] = v_16;
    let v_17 = i32(u32(thread) % 128u) + 384;
    let v_18 = v_4 + (i32(u32(v_17) % 8u) * 4);
    let v_19 = x_1[(((min(v_1 + (v_17 >> 3u), sizes.rows_1 - 1) * 16) + v_18) >> 2u)];
    let v_20 = select(vec4<f32>(0.0f), v_19, v_18 < 16);
    tile_1[v_17] = v_20;
    let v_21 = i32(u32(thread) % 128u);
    let v_22 = (v_21 >> 4u) * 4;
    let v_23 = i32(u32(v_21) % 16u);
    let v_24 = min(v_4 + v_22, 12);
    let v_25 = min((block_y * 64) + (v_23 * 4), 60);
    let v_26 = i32(u32(v_25) % 16u);
    let v_27 = ((((v_25 >> 4u) * 16) + v_24) * 16) + v_26;
    let v_28 = weights_1[(v_27 >> 2u)];
    let v_29 = weights_1[((v_27 >> 2u) + 4)];
    let v_30 = weights_1[((v_27 >> 2u) + 8)];
    let v_31 = weights_1[((v_27 >> 2u) + 12)];
    tile_2[((v_22 * 16) + v_23)] = v_28;
    tile_2[(((v_22 * 16) + v_23) + 16)] = v_29;
    tile_2[(((v_22 * 16) + v_23) + 32)] = v_30;
    tile_2[(((v_22 * 16) + v_23) + 48)] = v_31;
    workgroupBarrier();
    let v_32 = tile_2[v_3];
    let v_33 = tile_2[(v_3 + 16)];
    let v_34 = tile_2[(v_3 + 32)];
    let v_35 = tile_2[(v_3 + 48)];
    let v_36 = tile_1[(v_2 * 8)];
    r_1 = (v_35 * vec4<f32>(v_36.w)) + ((v_34 * vec4<f32>(v_36.z)) + ((v_33 * vec4<f32>(v_36.y)) + ((v_32 * vec4<f32>(v_36.x)) + r_1)));
    let v_37 = tile_1[((v_2 * 8) + 8)];
    r_2 = (v_35 * vec4<f32>(v_37.w)) + ((v_34 * vec4<f32>(v_37.z)) + ((v_33 * vec4<f32>(v_37.y)) + ((v_32 * vec4<f32>(v_37.x)) + r_2)));
    let v_38 = tile_1[((v_2 * 8) + 16)];
    r_3 = (v_35 * vec4<f32>(v_38.w)) + ((v_34 * vec4<f32>(v_38.z)) + ((v_33 * vec4<f32>(v_38.y)) + ((v_32 * vec4<f32>(v_38.x)) + r_3)));
    let v_39 = tile_1[((v_2 * 8) + 24)];
    r_4 = (v_35 * vec4<f32>(v_39.w)) + ((v_34 * vec4<f32>(v_39.z)) + ((v_33 * vec4<f32>(v_39.y)) + ((v_32 * vec4<f32>(v_39.x)) + r_4)));
    let v_40 = tile_1[((v_2 * 8) + 32)];
    r_5 = (v_35 * vec4<f32>(v_40.w)) + ((v_34 * vec4<f32>(v_40.z)) + ((v_33 * vec4<f32>(v_40.y)) + ((v_32 * vec4<f32>(v_40.x)) + r_5)));
    let v_41 = tile_1[((v_2 * 8) + 40)];
    r_6 = (v_35 * vec4<f32>(v_41.w)) + ((v_34 * vec4<f32>(v_41.z)) + ((v_33 * vec4<f32>(v_41.y)) + ((v_32 * vec4<f32>(v_41.x)) + r_6)));
    let v_42 = tile_1[((v_2 * 8) + 48)];
    r_7 = (v_35 * vec4<f32>(v_42.w)) + ((v_34 * vec4<f32>(v_42.z)) + ((v_33 * vec4<f32>(v_42.y)) + ((v_32 * vec4<f32>(v_42.x)) + r_7)));
    let v_43 = tile_1[((v_2 * 8) + 56)];
    r_8 = (v_35 * vec4<f32>(v_43.w)) + ((v_34 * vec4<f32>(v_43.z)) + ((v_33 * vec4<f32>(v_43.y)) + ((v_32 * vec4<f32>(v_43.x)) + r_8)));
    let v_44 = tile_2[(v_3 + 64)];
    let v_45 = tile_2[(v_3 + 80)];
    let v_46 = tile_2[(v_3 + 96)];
    let v_47 = tile_2[(v_3 + 112)];
    let v_48 = tile_1[((v_2 * 8) + 1)];
    r_1 = (v_47 * vec4<f32>(v_48.w)) + ((v_46 * vec4<f32>(v_48.z)) + ((v_45 * vec4<f32>(v_48.y)) + ((v_44 * vec4<f32>(v_48.x)) + r_1)));
    let v_49 = tile_1[((v_2 * 8) + 9)];
    r_2 = (v_47 * vec4<f32>(v_49.w)) + ((v_46 * vec4<f32>(v_49.z)) + ((v_45 * vec4<f32>(v_49.y)) + ((v_44 * vec4<f32>(v_49.x)) + r_2)));
    let v_50 = tile_1[((v_2 * 8) + 17)];
    r_3 = (v_47 * vec4<f32>(v_50.w)) + ((v_46 * vec4<f32>(v_50.z)) + ((v_45 * vec4<f32>(v_50.y)) + ((v_44 * vec4<f32>(v_50.x)) + r_3)));
    let v_51 = tile_1[((v_2 * 8) + 25)];
    r_4 = (v_47 * vec4<f32>(v_51.w)) + ((v_46 * vec4<f32>(v_51.z)) + ((v_45 * vec4<f32>(v_51.y)) + ((v_44 * vec4<f32>(v_51.x)) + r_4)));
    let v_52 = tile_1[((v_2 * 8) + 33)];
    r_5 = (v_47 * vec4<f32>(v_52.w)) + ((v_46 * vec4<f32>(v_52.z)) + ((v_45 * vec4<f32>(v_52.y)) + ((v_44 * vec4<f32>(v_52.x)) + r_5)));
    let v_53 = tile_1[((v_2 * 8) + 41)];
    r_6 = (v_47 * vec4<f32>(v_53.w)) + ((v_46 * vec4<f32>(v_53.z)) + ((v_45 * vec4<f32>(v_53.y)) + ((v_44 * vec4<f32>(v_53.x)) + r_6)));
    let v_54 = tile_1[((v_2 * 8) + 49)];
    r_7 = (v_47 * vec4<f32>(v_54.w)) + ((v_46 * vec4<f32>(v_54.z)) + ((v_45 * vec4<f32>(v_54.y)) + ((v_44 * vec4<f32>(v_54.x)) + r_7)));
    let v_55 = tile_1[((v_2 * 8) + 57)];
    r_8 = (v_47 * vec4<f32>(v_55.w)) + ((v_46 * vec4<f32>(v_55.z)) + ((v_45 * vec4<f32>(v_55.y)) + ((v_44 * vec4<f32>(v_55.x)) + r_8)));
    let v_56 = tile_2[(v_3 + 128)];
    let v_57 = tile_2[(v_3 + 144)];
    let v_58 = tile_2[(v_3 + 160)];
    let v_59 = tile_2[(v_3 + 176)];
    let v_60 = tile_1[((v_2 * 8) + 2)];
    r_1 = (v_59 * vec4<f32>(v_60.w)) + ((v_58 * vec4<f32>(v_60.z)) + ((v_57 * vec4<f32>(v_60.y)) + ((v_56 * vec4<f32>(v_60.x)) + r_1)));
    let v_61 = tile_1[((v_2 * 8) + 10)];
    r_2 = (v_59 * vec4<f32>(v_61.w)) + ((v_58 * vec4<f32>(v_61.z)) + ((v_57 * vec4<f32>(v_61.y)) + ((v_56 * vec4<f32>(v_61.x)) + r_2)));
    let v_62 = tile_1[((v_2 * 8) + 18)];
    r_3 = (v_59 * vec4<f32>(v_62.w)) + ((v_58 * vec4<f32>(v_62.z)) + ((v_57 * vec4<f32>(v_62.y)) + ((v_56 * vec4<f32>(v_62.x)) + r_3)));
    let v_63 = tile_1[((v_2 * 8) + 26)];
    r_4 = (v_59 * vec4<f32>(v_63.w)) + ((v_58 * vec4<f32>(v_63.z)) + ((v_57 * vec4<f32>(v_63.y)) + ((v_56 * vec4<f32>(v_63.x)) + r_4)));
    let v_64 = tile_1[((v_2 * 8) + 34)];
    r_5 = (v_59 * vec4<f32>(v_64.w)) + ((v_58 * vec4<f32>(v_64.z)) + ((v_57 * vec4<f32>(v_64.y)) + ((v_56 * vec4<f32>(v_64.x)) + r_5)));
    let v_65 = tile_1[((v_2 * 8) + 42)];
    r_6 = (v_59 * vec4<f32>(v_65.w)) + ((v_58 * vec4<f32>(v_65.z)) + ((v_57 * vec4<f32>(v_65.y)) + ((v_56 * vec4<f32>(v_65.x)) + r_6)));
    let v_66 = tile_1[((v_2 * 8) + 50)];
    r_7 = (v_59 * vec4<f32>(v_66.w)) + ((v_58 * vec4<f32>(v_66.z)) + ((v_57 * vec4<f32>(v_66.y)) + ((v_56 * vec4<f32>(v_66.x)) + r_7)));
    let v_67 = tile_1[((v_2 * 8) + 58)];
    r_8 = (v_59 * vec4<f32>(v_67.w)) + ((v_58 * vec4<f32>(v_67.z)) + ((v_57 * vec4<f32>(v_67.y)) + ((v_56 * vec4<f32>(v_67.x)) + r_8)));
    let v_68 = tile_2[(v_3 + 192)];
    let v_69 = tile_2[(v_3 + 208)];
    let v_70 = tile_2[(v_3 + 224)];
    let v_71 = tile_2[(v_3 + 240)];
    let v_72 = tile_1[((v_2 * 8) + 3)];
    r_1 = (v_71 * vec4<f32>(v_72.w)) + ((v_70 * vec4<f32>(v_72.z)) + ((v_69 * vec4<f32>(v_72.y)) + ((v_68 * vec4<f32>(v_72.x)) + r_1)));
    let v_73 = tile_1[((v_2 * 8) + 11)];
    r_2 = (v_71 * vec4<f32>(v_73.w)) + ((v_70 * vec4<f32>(v_73.z)) + ((v_69 * vec4<f32>(v_73.y)) + ((v_68 * vec4<f32>(v_73.x)) + r_2)));
    let v_74 = tile_1[((v_2 * 8) + 19)];
    r_3 = (v_71 * vec4<f32>(v_74.w)) + ((v_70 * vec4<f32>(v_74.z)) + ((v_69 * vec4<f32>(v_74.y)) + ((v_68 * vec4<f32>(v_74.x)) + r_3)));
    let v_75 = tile_1[((v_2 * 8) + 27)];
    r_4 = (v_71 * vec4<f32>(v_75.w)) + ((v_70 * vec4<f32>(v_75.z)) + ((v_69 * vec4<f32>(v_75.y)) + ((v_68 * vec4<f32>(v_75.x)) + r_4)));
    let v_76 = tile_1[((v_2 * 8) + 35)];
    r_5 = (v_71 * vec4<f32>(v_76.w)) + ((v_70 * vec4<f32>(v_76.z)) + ((v_69 * vec4<f32>(v_76.y)) + ((v_68 * vec4<f32>(v_76.x)) + r_5)));
    let v_77 = tile_1[((v_2 * 8) + 43)];
    r_6 = (v_71 * vec4<f32>(v_77.w)) + ((v_70 * vec4<f32>(v_77.z)) + ((v_69 * vec4<f32>(v_77.y)) + ((v_68 * vec4<f32>(v_77.x)) + r_6)));
    let v_78 = tile_1[((v_2 * 8) + 51)];
    r_7 = (v_71 * vec4<f32>(v_78.w)) + ((v_70 * vec4<f32>(v_78.z)) + ((v_69 * vec4<f32>(v_78.y)) + ((v_68 * vec4<f32>(v_78.x)) + r_7)));
    let v_79 = tile_1[((v_2 * 8) + 59)];
    r_8 = (v_71 * vec4<f32>(v_79.w)) + ((v_70 * vec4<f32>(v_79.z)) + ((v_69 * vec4<f32>(v_79.y)) + ((v_68 * vec4<f32>(v_79.x)) + r_8)));
    let v_80 = tile_2[(v_3 + 256)];
    let v_81 = tile_2[(v_3 + 272)];
    let v_82 = tile_2[(v_3 + 288)];
    let v_83 = tile_2[(v_3 + 304)];
    let v_84 = tile_1[((v_2 * 8) + 4)];
    r_1 = (v_83 * vec4<f32>(v_84.w)) + ((v_82 * vec4<f32>(v_84.z)) + ((v_81 * vec4<f32>(v_84.y)) + ((v_80 * vec4<f32>(v_84.x)) + r_1)));
    let v_85 = tile_1[((v_2 * 8) + 12)];
    r_2 = (v_83 * vec4<f32>(v_85.w)) + ((v_82 * vec4<f32>(v_85.z)) + ((v_81 * vec4<f32>(v_85.y)) + ((v_80 * vec4<f32>(v_85.x)) + r_2)));
    let v_86 = tile_1[((v_2 * 8) + 20)];
    r_3 = (v_83 * vec4<f32>(v_86.w)) + ((v_82 * vec4<f32>(v_86.z)) + ((v_81 * vec4<f32>(v_86.y)) + ((v_80 * vec4<f32>(v_86.x)) + r_3)));
    let v_87 = tile_1[((v_2 * 8) + 28)];
    r_4 = (v_83 * vec4<f32>(v_87.w)) + ((v_82 * vec4<f32>(v_87.z)) + ((v_81 * vec4<f32>(v_87.y)) + ((v_80 * vec4<f32>(v_87.x)) + r_4)));
    let v_88 = tile_1[((v_2 * 8) + 36)];
    r_5 = (v_83 * vec4<f32>(v_88.w)) + ((v_82 * vec4<f32>(v_88.z)) + ((v_81 * vec4<f32>(v_88.y)) + ((v_80 * vec4<f32>(v_88.x)) + r_5)));
    let v_89 = tile_1[((v_2 * 8) + 44)];
    r_6 = (v_83 * vec4<f32>(v_89.w)) + ((v_82 * vec4<f32>(v_89.z)) + ((v_81 * vec4<f32>(v_89.y)) + ((v_80 * vec4<f32>(v_89.x)) + r_6)));
    let v_90 = tile_1[((v_2 * 8) + 52)];
    r_7 = (v_83 * vec4<f32>(v_90.w)) + ((v_82 * vec4<f32>(v_90.z)) + ((v_81 * vec4<f32>(v_90.y)) + ((v_80 * vec4<f32>(v_90.x)) + r_7)));
    let v_91 = tile_1[((v_2 * 8) + 60)];
    r_8 = (v_83 * vec4<f32>(v_91.w)) + ((v_82 * vec4<f32>(v_91.z)) + ((v_81 * vec4<f32>(v_91.y)) + ((v_80 * vec4<f32>(v_91.x)) + r_8)));
    let v_92 = tile_2[(v_3 + 320)];
    let v_93 = tile_2[(v_3 + 336)];
    let v_94 = tile_2[(v_3 + 352)];
    let v_95 = tile_2[(v_3 + 368)];
    let v_96 = tile_1[((v_2 * 8) + 5)];
    r_1 = (v_95 * vec4<f32>(v_96.w)) + ((v_94 * vec4<f32>(v_96.z)) + ((v_93 * vec4<f32>(v_96.y)) + ((v_92 * vec4<f32>(v_96.x)) + r_1)));
    let v_97 = tile_1[((v_2 * 8) + 13)];
    r_2 = (v_95 * vec4<f32>(v_97.w)) + ((v_94 * vec4<f32>(v_97.z)) + ((v_93 * vec4<f32>(v_97.y)) + ((v_92 * vec4<f32>(v_97.x)) + r_2)));
    let v_98 = tile_1[((v_2 * 8) + 21)];
    r_3 = (v_95 * vec4<f32>(v_98.w)) + ((v_94 * vec4<f32>(v_98.z)) + ((v_93 * vec4<f32>(v_98.y)) + ((v_92 * vec4<f32>(v_98.x)) + r_3)));
    let v_99 = tile_1[((v_2 * 8) + 29)];
    r_4 = (v_95 * vec4<f32>(v_99.w)) + ((v_94 * vec4<f32>(v_99.z)) + ((v_93 * vec4<f32>(v_99.y)) + ((v_92 * vec4<f32>(v_99.x)) + r_4)));
    let v_100 = tile_1[((v_2 * 8) + 37)];
    r_5 = (v_95 * vec4<f32>(v_100.w)) + ((v_94 * vec4<f32>(v_100.z)) + ((v_93 * vec4<f32>(v_100.y)) + ((v_92 * vec4<f32>(v_100.x)) + r_5)));
    let v_101 = tile_1[((v_2 * 8) + 45)];
    r_6 = (v_95 * vec4<f32>(v_101.w)) + ((v_94 * vec4<f32>(v_101.z)) + ((v_93 * vec4<f32>(v_101.y)) + ((v_92 * vec4<f32>(v_101.x)) + r_6)));
    let v_102 = tile_1[((v_2 * 8) + 53)];
    r_7 = (v_95 * vec4<f32>(v_102.w)) + ((v_94 * vec4<f32>(v_102.z)) + ((v_93 * vec4<f32>(v_102.y)) + ((v_92 * vec4<f32>(v_102.x)) + r_7)));
    let v_103 = tile_1[((v_2 * 8) + 61)];
    r_8 = (v_95 * vec4<f32>(v_103.w)) + ((v_94 * vec4<f32>(v_103.z)) + ((v_93 * vec4<f32>(v_103.y)) + ((v_92 * vec4<f32>(v_103.x)) + r_8)));
    let v_104 = tile_2[(v_3 + 384)];
    let v_105 = tile_2[(v_3 + 400)];
    let v_106 = tile_2[(v_3 + 416)];
    let v_107 = tile_2[(v_3 + 432)];
    let v_108 = tile_1[((v_2 * 8) + 6)];
    r_1 = (v_107 * vec4<f32>(v_108.w)) + ((v_106 * vec4<f32>(v_108.z)) + ((v_105 * vec4<f32>(v_108.y)) + ((v_104 * vec4<f32>(v_108.x)) + r_1)));
    let v_109 = tile_1[((v_2 * 8) + 14)];
    r_2 = (v_107 * vec4<f32>(v_109.w)) + ((v_106 * vec4<f32>(v_109.z)) + ((v_105 * vec4<f32>(v_109.y)) + ((v_104 * vec4<f32>(v_109.x)) + r_2)));
    let v_110 = tile_1[((v_2 * 8) + 22)];
    r_3 = (v_107 * vec4<f32>(v_110.w)) + ((v_106 * vec4<f32>(v_110.z)) + ((v_105 * vec4<f32>(v_110.y)) + ((v_104 * vec4<f32>(v_110.x)) + r_3)));
    let v_111 = tile_1[((v_2 * 8) + 30)];
    r_4 = (v_107 * vec4<f32>(v_111.w)) + ((v_106 * vec4<f32>(v_111.z)) + ((v_105 * vec4<f32>(v_111.y)) + ((v_104 * vec4<f32>(v_111.x)) + r_4)));
    let v_112 = tile_1[((v_2 * 8) + 38)];
    r_5 = (v_107 * vec4<f32>(v_112.w)) + ((v_106 * vec4<f32>(v_112.z)) + ((v_105 * vec4<f32>(v_112.y)) + ((v_104 * vec4<f32>(v_112.x)) + r_5)));
    let v_113 = tile_1[((v_2 * 8) + 46)];
    r_6 = (v_107 * vec4<f32>(v_113.w)) + ((v_106 * vec4<f32>(v_113.z)) + ((v_105 * vec4<f32>(v_113.y)) + ((v_104 * vec4<f32>(v_113.x)) + r_6)));
    let v_114 = tile_1[((v_2 * 8) + 54)];
    r_7 = (v_107 * vec4<f32>(v_114.w)) + ((v_106 * vec4<f32>(v_114.z)) + ((v_105 * vec4<f32>(v_114.y)) + ((v_104 * vec4<f32>(v_114.x)) + r_7)));
    let v_115 = tile_1[((v_2 * 8) + 62)];
    r_8 = (v_107 * vec4<f32>(v_115.w)) + ((v_106 * vec4<f32>(v_115.z)) + ((v_105 * vec4<f32>(v_115.y)) + ((v_104 * vec4<f32>(v_115.x)) + r_8)));
    let v_116 = tile_2[(v_3 + 448)];
    let v_117 = tile_2[(v_3 + 464)];
    let v_118 = tile_2[(v_3 + 480)];
    let v_119 = tile_2[(v_3 + 496)];
    let v_120 = tile_1[((v_2 * 8) + 7)];
    r_1 = (v_119 * vec4<f32>(v_120.w)) + ((v_118 * vec4<f32>(v_120.z)) + ((v_117 * vec4<f32>(v_120.y)) + ((v_116 * vec4<f32>(v_120.x)) + r_1)));
    let v_121 = tile_1[((v_2 * 8) + 15)];
    r_2 = (v_119 * vec4<f32>(v_121.w)) + ((v_118 * vec4<f32>(v_121.z)) + ((v_117 * vec4<f32>(v_121.y)) + ((v_116 * vec4<f32>(v_121.x)) + r_2)));
    let v_122 = tile_1[((v_2 * 8) + 23)];
    r_3 = (v_119 * vec4<f32>(v_122.w)) + ((v_118 * vec4<f32>(v_122.z)) + ((v_117 * vec4<f32>(v_122.y)) + ((v_116 * vec4<f32>(v_122.x)) + r_3)));
    let v_123 = tile_1[((v_2 * 8) + 31)];
    r_4 = (v_119 * vec4<f32>(v_123.w)) + ((v_118 * vec4<f32>(v_123.z)) + ((v_117 * vec4<f32>(v_123.y)) + ((v_116 * vec4<f32>(v_123.x)) + r_4)));
    let v_124 = tile_1[((v_2 * 8) + 39)];
    r_5 = (v_119 * vec4<f32>(v_124.w)) + ((v_118 * vec4<f32>(v_124.z)) + ((v_117 * vec4<f32>(v_124.y)) + ((v_116 * vec4<f32>(v_124.x)) + r_5)));
    let v_125 = tile_1[((v_2 * 8) + 47)];
    r_6 = (v_119 * vec4<f32>(v_125.w)) + ((v_118 * vec4<f32>(v_125.z)) + ((v_117 * vec4<f32>(v_125.y)) + ((v_116 * vec4<f32>(v_125.x)) + r_6)));
    let v_126 = tile_1[((v_2 * 8) + 55)];
    r_7 = (v_119 * vec4<f32>(v_126.w)) + ((v_118 * vec4<f32>(v_126.z)) + ((v_117 * vec4<f32>(v_126.y)) + ((v_116 * vec4<f32>(v_126.x)) + r_7)));
    let v_127 = tile_1[((v_2 * 8) + 63)];
    r_8 = (v_119 * vec4<f32>(v_127.w)) + ((v_118 * vec4<f32>(v_127.z)) + ((v_117 * vec4<f32>(v_127.y)) + ((v_116 * vec4<f32>(v_127.x)) + r_8)));
    workgroupBarrier();
  }
  let v_128 = v_1 + v_2;
  let v_129 = (block_y * 64) + (v_3 * 4);
  if (v_128 < sizes.rows_1) & (v_129 < 64) {
    let v_130 = (v_128 * 64) + v_129;
    let v_131 = r_1;
    output_1[(v_130 >> 2u)] = v_131;
  }
  let v_132 = (v_1 + v_2) + 1;
  let v_133 = (block_y * 64) + (v_3 * 4);
  if (v_132 < sizes.rows_1) & (v_133 < 64) {
    let v_134 = (v_132 * 64) + v_133;
    let v_135 = r_2;
    output_1[(v_134 >> 2u)] = v_135;
  }
  let v_136 = (v_1 + v_2) + 2;
  let v_137 = (block_y * 64) + (v_3 * 4);
  if (v_136 < sizes.rows_1) & (v_137 < 64) {
    let v_138 = (v_136 * 64) + v_137;
    let v_139 = r_3;
    output_1[(v_138 >> 2u)] = v_139;
  }
  let v_140 = (v_1 + v_2) + 3;
  let v_141 = (block_y * 64) + (v_3 * 4);
  if (v_140 < sizes.rows_1) & (v_141 < 64) {
    let v_142 = (v_140 * 64) + v_141;
    let v_143 = r_4;
    output_1[(v_142 >> 2u)] = v_143;
  }
  let v_144 = (v_1 + v_2) + 4;
  let v_145 = (block_y * 64) + (v_3 * 4);
  if (v_144 < sizes.rows_1) & (v_145 < 64) {
    let v_146 = (v_144 * 64) + v_145;
    let v_147 = r_5;
    output_1[(v_146 >> 2u)] = v_147;
  }
  let v_148 = (v_1 + v_2) + 5;
  let v_149 = (block_y * 64) + (v_3 * 4);
  if (v_148 < sizes.rows_1) & (v_149 < 64) {
    let v_150 = (v_148 * 64) + v_149;
    let v_151 = r_6;
    output_1[(v_150 >> 2u)] = v_151;
  }
  let v_152 = (v_1 + v_2) + 6;
  let v_153 = (block_y * 64) + (v_3 * 4);
  if (v_152 < sizes.rows_1) & (v_153 < 64) {
    let v_154 = (v_152 * 64) + v_153;
    let v_155 = r_7;
    output_1[(v_154 >> 2u)] = v_155;
  }
  let v_156 = (v_1 + v_2) + 7;
  let v_157 = (block_y * 64) + (v_3 * 4);
  if (v_156 < sizes.rows_1) & (v_157 < 64) {
    let v_158 = (v_156 * 64) + v_157;
    let v_159 = r_8;
    output_1[(v_158 >> 2u)] = v_159;
  }
}
