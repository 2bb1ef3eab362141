// multiply_tiles_739fc81465
// For example, step 30 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 64) - 1) // 64
//   n2 = input_ids.shape[0] * 4
//   n3 = n0 * 64
//   runs if (((1 < n0) && (32 < n0)) && (32768 < n0)) && (0 < n1)
//   sizes.blocks = n1
//   sizes.blocks_x = n1
//   sizes.blocks_y = 1
//   sizes.rows_1 = n0
//   binding 1 = workspace[1], of max(max(max(n2, n0 * 128), n3), (input_ids.shape[0] * ((0 < last_token) ? min(input_ids.shape[1], 1) : input_ids.shape[1])) * 64) bytes
//   binding 2 = 2048 bytes of the weights, from 9728
//   binding 3 = workspace[2], of max(n3, n2) bytes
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
    let v_7 = x_1[(((min(v_1 + (v_5 >> 3u), sizes.rows_1 - 1) * 32) + v_6) >> 2u)];
    tile_1[v_5] = v_7;
    let v_8 = i32(u32(thread) % 128u) + 128;
    let v_9 = v_4 + (i32(u32(v_8) % 8u) * 4);
    let v_10 = x_1[(((min(v_1 + (v_8 >> 3u), sizes.rows_1 - 1) * 32) + v_9) >> 2u)];
    tile_1[v_8] = v_10;
    let v_11 = i32(u32(thread) % 128u) + 256;
    let v_12 = v_4 + (i32(u32(v_11) % 8u) * 4);
    let v_13 = x_1[(((min(v_1 + (v_11 >> 3u), sizes.rows_1 - 1) * 32) + v_12) >> 2u)];
    tile_1[v_11] = v_13;
    let v_14 = i32(u32(thread) % 128u) + 384;
    let v_15 = v_4 + (i32(u32(v_14) % 8u) * 4);
    let v_16 = x_1[(((min(v_1 + (v_14 >> 3u), sizes.rows_1 - 1) * 32) + v_15) >> 2u)];
    tile_1[v_14] = v_16;
    let v_17 = i32(u32(thread) % 128u);
    let v_18 = (v_17 >> 4u) * 4;
    let v_19 = i32(u32(v_17) % 16u);
    let v_20 = min(v_4 + v_18, 28);
    let v_21 = min((block_y * 64) + (v_19 * 4), 12);
    let v_22 = i32(u32(v_21) % 16u);
    let v_23 = ((((v_21 >> 4u) * 32) + v_20) * 16) + v_22;
    let v_24 = weights_1[(v_23 >> 2u)];
    let v_25 = weights_1[((v_23 >> 2u) + 4)];
    let v_26 = weights_1[((v_23 >> 2u) + 8)];
    let v_27 = weights_1[((v_23 >> 2u) + 12)];
    tile_2[((v_18 * 16) + v_19)] = v_24;
    tile_2[(((v_18 * 16) + v_19) + 16)] = v_25;
    tile_2[(((v_18 * 16) + v_19) + 32)] = v_26;
    tile_2[(((v_18 * 16) + v_19) + 48)] = v_27;
    workgroupBarrier();
    let v_28 = tile_2[v_3];
    let v_29 = tile_2[(v_3 + 16)];
    let v_30 = tile_2[(v_3 + 32)];
    let v_31 = tile_2[(v_3 + 48)];
    let v_32 = tile_1[(v_2 * 8)];
    r_1 = (v_31 * vec4<f32>(v_32.w)) + ((v_30 * vec4<f32>(v_32.z)) + ((v_29 * vec4<f32>(v_32.y)) + ((v_28 * vec4<f32>(v_32.x)) + r_1)));
    let v_33 = tile_1[((v_2 * 8) + 8)];
    r_2 = (v_31 * vec4<f32>(v_33.w)) + ((v_30 * vec4<f32>(v_33.z)) + ((v_29 * vec4<f32>(v_33.y)) + ((v_28 * vec4<f32>(v_33.x)) + r_2)));
    let v_34 = tile_1[((v_2 * 8) + 16)];
    r_3 = (v_31 * vec4<f32>(v_34.w)) + ((v_30 * vec4<f32>(v_34.z)) + ((v_29 * vec4<f32>(v_34.y)) + ((v_28 * vec4<f32>(v_34.x)) + r_3)));
    let v_35 = tile_1[((v_2 * 8) + 24)];
    r_4 = (v_31 * vec4<f32>(v_35.w)) + ((v_30 * vec4<f32>(v_35.z)) + ((v_29 * vec4<f32>(v_35.y)) + ((v_28 * vec4<f32>(v_35.x)) + r_4)));
    let v_36 = tile_1[((v_2 * 8) + 32)];
    r_5 = (v_31 * vec4<f32>(v_36.w)) + ((v_30 * vec4<f32>(v_36.z)) + ((v_29 * vec4<f32>(v_36.y)) + ((v_28 * vec4<f32>(v_36.x)) + r_5)));
    let v_37 = tile_1[((v_2 * 8) + 40)];
    r_6 = (v_31 * vec4<f32>(v_37.w)) + ((v_30 * vec4<f32>(v_37.z)) + ((v_29 * vec4<f32>(v_37.y)) + ((v_28 * vec4<f32>(v_37.x)) + r_6)));
    let v_38 = tile_1[((v_2 * 8) + 48)];
    r_7 = (v_31 * vec4<f32>(v_38.w)) + ((v_30 * vec4<f32>(v_38.z)) + ((v_29 * vec4<f32>(v_38.y)) + ((v_28 * vec4<f32>(v_38.x)) + r_7)));
    let v_39 = tile_1[((v_2 * 8) + 56)];
    r_8 = (v_31 * vec4<f32>(v_39.w)) + ((v_30 * vec4<f32>(v_39.z)) + ((v_29 * vec4<f32>(v_39.y)) + ((v_28 * vec4<f32>(v_39.x)) + r_8)));
    let v_40 = tile_2[(v_3 + 64)];
    let v_41 = tile_2[(v_3 + 80)];
    let v_42 = tile_2[(v_3 + 96)];
    let v_43 = tile_2[(v_3 + 112)];
    let v_44 = tile_1[((v_2 * 8) + 1)];
    r_1 = (v_43 * vec4<f32>(v_44.w)) + ((v_42 * vec4<f32>(v_44.z)) + ((v_41 * vec4<f32>(v_44.y)) + ((v_40 * vec4<f32>(v_44.x)) + r_1)));
    let v_45 = tile_1[((v_2 * 8) + 9)];
    r_2 = (v_43 * vec4<f32>(v_45.w)) + ((v_42 * vec4<f32>(v_45.z)) + ((v_41 * vec4<f32>(v_45.y)) + ((v_40 * vec4<f32>(v_45.x)) + r_2)));
    let v_46 = tile_1[((v_2 * 8) + 17)];
    r_3 = (v_43 * vec4<f32>(v_46.w)) + ((v_42 * vec4<f32>(v_46.z)) + ((v_41 * vec4<f32>(v_46.y)) + ((v_40 * vec4<f32>(v_46.x)) + r_3)));
    let v_47 = tile_1[((v_2 * 8) + 25)];
    r_4 = (v_43 * vec4<f32>(v_47.w)) + ((v_42 * vec4<f32>(v_47.z)) + ((v_41 * vec4<f32>(v_47.y)) + ((v_40 * vec4<f32>(v_47.x)) + r_4)));
    let v_48 = tile_1[((v_2 * 8) + 33)];
    r_5 = (v_43 * vec4<f32>(v_48.w)) + ((v_42 * vec4<f32>(v_48.z)) + ((v_41 * vec4<f32>(v_48.y)) + ((v_40 * vec4<f32>(v_48.x)) + r_5)));
    let v_49 = tile_1[((v_2 * 8) + 41)];
    r_6 = (v_43 * vec4<f32>(v_49.w)) + ((v_42 * vec4<f32>(v_49.z)) + ((v_41 * vec4<f32>(v_49.y)) + ((v_40 * vec4<f32>(v_49.x)) + r_6)));
    let v_50 = tile_1[((v_2 * 8) + 49)];
    r_7 = (v_43 * vec4<f32>(v_50.w)) + ((v_42 * vec4<f32>(v_50.z)) + ((v_41 * vec4<f32>(v_50.y)) + ((v_40 * vec4<f32>(v_50.x)) + r_7)));
    let v_51 = tile_1[((v_2 * 8) + 57)];
    r_8 = (v_43 * vec4<f32>(v_51.w)) + ((v_42 * vec4<f32>(v_51.z)) + ((v_41 * vec4<f32>(v_51.y)) + ((v_40 * vec4<f32>(v_51.x)) + r_8)));
    let v_52 = tile_2[(v_3 + 128)];
    let v_53 = tile_2[(v_3 + 144)];
    let v_54 = tile_2[(v_3 + 160)];
    let v_55 = tile_2[(v_3 + 176)];
    let v_56 = tile_1[((v_2 * 8) + 2)];
    r_1 = (v_55 * vec4<f32>(v_56.w)) + ((v_54 * vec4<f32>(v_56.z)) + ((v_53 * vec4<f32>(v_56.y)) + ((v_52 * vec4<f32>(v_56.x)) + r_1)));
    let v_57 = tile_1[((v_2 * 8) + 10)];
    r_2 = (v_55 * vec4<f32>(v_57.w)) + ((v_54 * vec4<f32>(v_57.z)) + ((v_53 * vec4<f32>(v_57.y)) + ((v_52 * vec4<f32>(v_57.x)) + r_2)));
    let v_58 = tile_1[((v_2 * 8) + 18)];
    r_3 = (v_55 * vec4<f32>(v_58.w)) + ((v_54 * vec4<f32>(v_58.z)) + ((v_53 * vec4<f32>(v_58.y)) + ((v_52 * vec4<f32>(v_58.x)) + r_3)));
    let v_59 = tile_1[((v_2 * 8) + 26)];
    r_4 = (v_55 * vec4<f32>(v_59.w)) + ((v_54 * vec4<f32>(v_59.z)) + ((v_53 * vec4<f32>(v_59.y)) + ((v_52 * vec4<f32>(v_59.x)) + r_4)));
    let v_60 = tile_1[((v_2 * 8) + 34)];
    r_5 = (v_55 * vec4<f32>(v_60.w)) + ((v_54 * vec4<f32>(v_60.z)) + ((v_53 * vec4<f32>(v_60.y)) + ((v_52 * vec4<f32>(v_60.x)) + r_5)));
    let v_61 = tile_1[((v_2 * 8) + 42)];
    r_6 = (v_55 * vec4<f32>(v_61.w)) + ((v_54 * vec4<f32>(v_61.z)) + ((v_53 * vec4<f32>(v_61.y)) + ((v_52 * vec4<f32>(v_61.x)) + r_6)));
    let v_62 = tile_1[((v_2 * 8) + 50)];
    r_7 = (v_55 * vec4<f32>(v_62.w)) + ((v_54 * vec4<f32>(v_62.z)) + ((v_53 * vec4<f32>(v_62.y)) + ((v_52 * vec4<f32>(v_62.x)) + r_7)));
    let v_63 = tile_1[((v_2 * 8) + 58)];
    r_8 = (v_55 * vec4<f32>(v_63.w)) + ((v_54 * vec4<f32>(v_63.z)) + ((v_53 * vec4<f32>(v_63.y)) + ((v_52 * vec4<f32>(v_63.x)) + r_8)));
    let v_64 = tile_2[(v_3 + 192)];
    let v_65 = tile_2[(v_3 + 208)];
    let v_66 = tile_2[(v_3 + 224)];
    let v_67 = tile_2[(v_3 + 240)];
    let v_68 = tile_1[((v_2 * 8) + 3)];
    r_1 = (v_67 * vec4<f32>(v_68.w)) + ((v_66 * vec4<f32>(v_68.z)) + ((v_65 * vec4<f32>(v_68.y)) + ((v_64 * vec4<f32>(v_68.x)) + r_1)));
    let v_69 = tile_1[((v_2 * 8) + 11)];
    r_2 = (v_67 * vec4<f32>(v_69.w)) + ((v_66 * vec4<f32>(v_69.z)) + ((v_65 * vec4<f32>(v_69.y)) + ((v_64 * vec4<f32>(v_69.x)) + r_2)));
    let v_70 = tile_1[((v_2 * 8) + 19)];
    r_3 = (v_67 * vec4<f32>(v_70.w)) + ((v_66 * vec4<f32>(v_70.z)) + ((v_65 * vec4<f32>(v_70.y)) + ((v_64 * vec4<f32>(v_70.x)) + r_3)));
    let v_71 = tile_1[((v_2 * 8) + 27)];
    r_4 = (v_67 * vec4<f32>(v_71.w)) + ((v_66 * vec4<f32>(v_71.z)) + ((v_65 * vec4<f32>(v_71.y)) + ((v_64 * vec4<f32>(v_71.x)) + r_4)));
    let v_72 = tile_1[((v_2 * 8) + 35)];
    r_5 = (v_67 * vec4<f32>(v_72.w)) + ((v_66 * vec4<f32>(v_72.z)) + ((v_65 * vec4<f32>(v_72.y)) + ((v_64 * vec4<f32>(v_72.x)) + r_5)));
    let v_73 = tile_1[((v_2 * 8) + 43)];
    r_6 = (v_67 * vec4<f32>(v_73.w)) + ((v_66 * vec4<f32>(v_73.z)) + ((v_65 * vec4<f32>(v_73.y)) + ((v_64 * vec4<f32>(v_73.x)) + r_6)));
    let v_74 = tile_1[((v_2 * 8) + 51)];
    r_7 = (v_67 * vec4<f32>(v_74.w)) + ((v_66 * vec4<f32>(v_74.z)) + ((v_65 * vec4<f32>(v_74.y)) + ((v_64 * vec4<f32>(v_74.x)) + r_7)));
    let v_75 = tile_1[((v_2 * 8) + 59)];
    r_8 = (v_67 * vec4<f32>(v_75.w)) + ((v_66 * vec4<f32>(v_75.z)) + ((v_65 * vec4<f32>(v_75.y)) + ((v_64 * vec4<f32>(v_75.x)) + r_8)));
    let v_76 = tile_2[(v_3 + 256)];
    let v_77 = tile_2[(v_3 + 272)];
    let v_78 = tile_2[(v_3 + 288)];
    let v_79 = tile_2[(v_3 + 304)];
    let v_80 = tile_1[((v_2 * 8) + 4)];
    r_1 = (v_79 * vec4<f32>(v_80.w)) + ((v_78 * vec4<f32>(v_80.z)) + ((v_77 * vec4<f32>(v_80.y)) + ((v_76 * vec4<f32>(v_80.x)) + r_1)));
    let v_81 = tile_1[((v_2 * 8) + 12)];
    r_2 = (v_79 * vec4<f32>(v_81.w)) + ((v_78 * vec4<f32>(v_81.z)) + ((v_77 * vec4<f32>(v_81.y)) + ((v_76 * vec4<f32>(v_81.x)) + r_2)));
    let v_82 = tile_1[((v_2 * 8) + 20)];
    r_3 = (v_79 * vec4<f32>(v_82.w)) + ((v_78 * vec4<f32>(v_82.z)) + ((v_77 * vec4<f32>(v_82.y)) + ((v_76 * vec4<f32>(v_82.x)) + r_3)));
    let v_83 = tile_1[((v_2 * 8) + 28)];
    r_4 = (v_79 * vec4<f32>(v_83.w)) + ((v_78 * vec4<f32>(v_83.z)) + ((v_77 * vec4<f32>(v_83.y)) + ((v_76 * vec4<f32>(v_83.x)) + r_4)));
    let v_84 = tile_1[((v_2 * 8) + 36)];
    r_5 = (v_79 * vec4<f32>(v_84.w)) + ((v_78 * vec4<f32>(v_84.z)) + ((v_77 * vec4<f32>(v_84.y)) + ((v_76 * vec4<f32>(v_84.x)) + r_5)));
    let v_85 = tile_1[((v_2 * 8) + 44)];
    r_6 = (v_79 * vec4<f32>(v_85.w)) + ((v_78 * vec4<f32>(v_85.z)) + ((v_77 * vec4<f32>(v_85.y)) + ((v_76 * vec4<f32>(v_85.x)) + r_6)));
    let v_86 = tile_1[((v_2 * 8) + 52)];
    r_7 = (v_79 * vec4<f32>(v_86.w)) + ((v_78 * vec4<f32>(v_86.z)) + ((v_77 * vec4<f32>(v_86.y)) + ((v_76 * vec4<f32>(v_86.x)) + r_7)));
    let v_87 = tile_1[((v_2 * 8) + 60)];
    r_8 = (v_79 * vec4<f32>(v_87.w)) + ((v_78 * vec4<f32>(v_87.z)) + ((v_77 * vec4<f32>(v_87.y)) + ((v_76 * vec4<f32>(v_87.x)) + r_8)));
    let v_88 = tile_2[(v_3 + 320)];
    let v_89 = tile_2[(v_3 + 336)];
    let v_90 = tile_2[(v_3 + 352)];
    let v_91 = tile_2[(v_3 + 368)];
    let v_92 = tile_1[((v_2 * 8) + 5)];
    r_1 = (v_91 * vec4<f32>(v_92.w)) + ((v_90 * vec4<f32>(v_92.z)) + ((v_89 * vec4<f32>(v_92.y)) + ((v_88 * vec4<f32>(v_92.x)) + r_1)));
    let v_93 = tile_1[((v_2 * 8) + 13)];
    r_2 = (v_91 * vec4<f32>(v_93.w)) + ((v_90 * vec4<f32>(v_93.z)) + ((v_89 * vec4<f32>(v_93.y)) + ((v_88 * vec4<f32>(v_93.x)) + r_2)));
    let v_94 = tile_1[((v_2 * 8) + 21)];
    r_3 = (v_91 * vec4<f32>(v_94.w)) + ((v_90 * vec4<f32>(v_94.z)) + ((v_89 * vec4<f32>(v_94.y)) + ((v_88 * vec4<f32>(v_94.x)) + r_3)));
    let v_95 = tile_1[((v_2 * 8) + 29)];
    r_4 = (v_91 * vec4<f32>(v_95.w)) + ((v_90 * vec4<f32>(v_95.z)) + ((v_89 * vec4<f32>(v_95.y)) + ((v_88 * vec4<f32>(v_95.x)) + r_4)));
    let v_96 = tile_1[((v_2 * 8) + 37)];
    r_5 = (v_91 * vec4<f32>(v_96.w)) + ((v_90 * vec4<f32>(v_96.z)) + ((v_89 * vec4<f32>(v_96.y)) + ((v_88 * vec4<f32>(v_96.x)) + r_5)));
    let v_97 = tile_1[((v_2 * 8) + 45)];
    r_6 = (v_91 * vec4<f32>(v_97.w)) + ((v_90 * vec4<f32>(v_97.z)) + ((v_89 * vec4<f32>(v_97.y)) + ((v_88 * vec4<f32>(v_97.x)) + r_6)));
    let v_98 = tile_1[((v_2 * 8) + 53)];
    r_7 = (v_91 * vec4<f32>(v_98.w)) + ((v_90 * vec4<f32>(v_98.z)) + ((v_89 * vec4<f32>(v_98.y)) + ((v_88 * vec4<f32>(v_98.x)) + r_7)));
    let v_99 = tile_1[((v_2 * 8) + 61)];
    r_8 = (v_91 * vec4<f32>(v_99.w)) + ((v_90 * vec4<f32>(v_99.z)) + ((v_89 * vec4<f32>(v_99.y)) + ((v_88 * vec4<f32>(v_99.x)) + r_8)));
    let v_100 = tile_2[(v_3 + 384)];
    let v_101 = tile_2[(v_3 + 400)];
    let v_102 = tile_2[(v_3 + 416)];
    let v_103 = tile_2[(v_3 + 432)];
    let v_104 = tile_1[((v_2 * 8) + 6)];
    r_1 = (v_103 * vec4<f32>(v_104.w)) + ((v_102 * vec4<f32>(v_104.z)) + ((v_101 * vec4<f32>(v_104.y)) + ((v_100 * vec4<f32>(v_104.x)) + r_1)));
    let v_105 = tile_1[((v_2 * 8) + 14)];
    r_2 = (v_103 * vec4<f32>(v_105.w)) + ((v_102 * vec4<f32>(v_105.z)) + ((v_101 * vec4<f32>(v_105.y)) + ((v_100 * vec4<f32>(v_105.x)) + r_2)));
    let v_106 = tile_1[((v_2 * 8) + 22)];
    r_3 = (v_103 * vec4<f32>(v_106.w)) + ((v_102 * vec4<f32>(v_106.z)) + ((v_101 * vec4<f32>(v_106.y)) + ((v_100 * vec4<f32>(v_106.x)) + r_3)));
    let v_107 = tile_1[((v_2 * 8) + 30)];
    r_4 = (v_103 * vec4<f32>(v_107.w)) + ((v_102 * vec4<f32>(v_107.z)) + ((v_101 * vec4<f32>(v_107.y)) + ((v_100 * vec4<f32>(v_107.x)) + r_4)));
    let v_108 = tile_1[((v_2 * 8) + 38)];
    r_5 = (v_103 * vec4<f32>(v_108.w)) + ((v_102 * vec4<f32>(v_108.z)) + ((v_101 * vec4<f32>(v_108.y)) + ((v_100 * vec4<f32>(v_108.x)) + r_5)));
    let v_109 = tile_1[((v_2 * 8) + 46)];
    r_6 = (v_103 * vec4<f32>(v_109.w)) + ((v_102 * vec4<f32>(v_109.z)) + ((v_101 * vec4<f32>(v_109.y)) + ((v_100 * vec4<f32>(v_109.x)) + r_6)));
    let v_110 = tile_1[((v_2 * 8) + 54)];
    r_7 = (v_103 * vec4<f32>(v_110.w)) + ((v_102 * vec4<f32>(v_110.z)) + ((v_101 * vec4<f32>(v_110.y)) + ((v_100 * vec4<f32>(v_110.x)) + r_7)));
    let v_111 = tile_1[((v_2 * 8) + 62)];
    r_8 = (v_103 * vec4<f32>(v_111.w)) + ((v_102 * vec4<f32>(v_111.z)) + ((v_101 * vec4<f32>(v_111.y)) + ((v_100 * vec4<f32>(v_111.x)) + r_8)));
    let v_112 = tile_2[(v_3 + 448)];
    let v_113 = tile_2[(v_3 + 464)];
    let v_114 = tile_2[(v_3 + 480)];
    let v_115 = tile_2[(v_3 + 496)];
    let v_116 = tile_1[((v_2 * 8) + 7)];
    r_1 = (v_115 * vec4<f32>(v_116.w)) + ((v_114 * vec4<f32>(v_116.z)) + ((v_113 * vec4<f32>(v_116.y)) + ((v_112 * vec4<f32>(v_116.x)) + r_1)));
    let v_117 = tile_1[((v_2 * 8) + 15)];
    r_2 = (v_115 * vec4<f32>(v_117.w)) + ((v_114 * vec4<f32>(v_117.z)) + ((v_113 * vec4<f32>(v_117.y)) + ((v_112 * vec4<f32>(v_117.x)) + r_2)));
    let v_118 = tile_1[((v_2 * 8) + 23)];
    r_3 = (v_115 * vec4<f32>(v_118.w)) + ((v_114 * vec4<f32>(v_118.z)) + ((v_113 * vec4<f32>(v_118.y)) + ((v_112 * vec4<f32>(v_118.x)) + r_3)));
    let v_119 = tile_1[((v_2 * 8) + 31)];
    r_4 = (v_115 * vec4<f32>(v_119.w)) + ((v_114 * vec4<f32>(v_119.z)) + ((v_113 * vec4<f32>(v_119.y)) + ((v_112 * vec4<f32>(v_119.x)) + r_4)));
    let v_120 = tile_1[((v_2 * 8) + 39)];
    r_5 = (v_115 * vec4<f32>(v_120.w)) + ((v_114 * vec4<f32>(v_120.z)) + ((v_113 * vec4<f32>(v_120.y)) + ((v_112 * vec4<f32>(v_120.x)) + r_5)));
    let v_121 = tile_1[((v_2 * 8) + 47)];
    r_6 = (v_115 * vec4<f32>(v_121.w)) + ((v_114 * vec4<f32>(v_121.z)) + ((v_113 * vec4<f32>(v_121.y)) + ((v_112 * vec4<f32>(v_121.x)) + r_6)));
    let v_122 = tile_1[((v_2 * 8) + 55)];
    r_7 = (v_115 * vec4<f32>(v_122.w)) + ((v_114 * vec4<f32>(v_122.z)) + ((v_113 * vec4<f32>(v_122.y)) + ((v_112 * vec4<f32>(v_122.x)) + r_7)));
    let v_123 = tile_1[((v_2 * 8) + 63)];
    r_8 = (v_115 * vec4<f32>(v_123.w)) + ((v_114 * vec4<f32>(v_123.z)) + ((v_113 * vec4<f32>(v_123.y)) + ((v_112 * vec4<f32>(v_123.x)) + r_8)));
    workgroupBarrier();
  }
  let v_124 = v_1 + v_2;
  let v_125 = (block_y * 64) + (v_3 * 4);
  if (v_124 < sizes.rows_1) & (v_125 < 16) {
    let v_126 = (v_124 * 16) + v_125;
    let v_127 = r_1;
    output_1[(v_126 >> 2u)] = v_127;
  }
  let v_128 = (v_1 + v_2) + 1;
  let v_129 = (block_y * 64) + (v_3 * 4);
  if (v_128 < sizes.rows_1) & (v_129 < 16) {
    let v_130 = (v_128 * 16) + v_129;
    let v_131 = r_2;
    output_1[(v_130 >> 2u)] = v_131;
  }
  let v_132 = (v_1 + v_2) + 2;
  let v_133 = (block_y * 64) + (v_3 * 4);
  if (v_132 < sizes.rows_1) & (v_133 < 16) {
    let v_134 = (v_132 * 16) + v_133;
    let v_135 = r_3;
    output_1[(v_134 >> 2u)] = v_135;
  }
  let v_136 = (v_1 + v_2) + 3;
  let v_137 = (block_y * 64) + (v_3 * 4);
  if (v_136 < sizes.rows_1) & (v_137 < 16) {
    let v_138 = (v_136 * 16) + v_137;
    let v_139 = r_4;
    output_1[(v_138 >> 2u)] = v_139;
  }
  let v_140 = (v_1 + v_2) + 4;
  let v_141 = (block_y * 64) + (v_3 * 4);
  if (v_140 < sizes.rows_1) & (v_141 < 16) {
    let v_142 = (v_140 * 16) + v_141;
    let v_143 = r_5;
    output_1[(v_142 >> 2u)] = v_143;
  }
  let v_144 = (v_1 + v_2) + 5;
  let v_145 = (block_y * 64) + (v_3 * 4);
  if (v_144 < sizes.rows_1) & (v_145 < 16) {
    let v_146 = (v_144 * 16) + v_145;
    let v_147 = r_6;
    output_1[(v_146 >> 2u)] = v_147;
  }
  let v_148 = (v_1 + v_2) + 6;
  let v_149 = (block_y * 64) + (v_3 * 4);
  if (v_148 < sizes.rows_1) & (v_149 < 16) {
    let v_150 = (v_148 * 16) + v_149;
    let v_151 = r_7;
    output_1[(v_150 >> 2u)] = v_151;
  }
  let v_152 = (v_1 + v_2) + 7;
  let v_153 = (block_y * 64) + (v_3 * 4);
  if (v_152 < sizes.rows_1) & (v_153 < 16) {
    let v_154 = (v_152 * 16) + v_153;
    let v_155 = r_8;
    output_1[(v_154 >> 2u)] = v_155;
  }
}
