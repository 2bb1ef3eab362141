// multiply_tiles_92cf709f84
// For example, step 34 of program 0 in plan.json:
//   n0 = input_ids.shape[0] * input_ids.shape[1]
//   n1 = ((n0 + 64) - 1) // 64
//   n2 = n0 * 64
//   runs if (((1 < n0) && (32 < n0)) && !(16384 < n0)) && (0 < n1)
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
var<workgroup> tile_1: array<vec4<f32>, 512>;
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
  let v_2 = (thread >> 3u) * 4;
  let v_3 = i32(u32(thread) % 8u);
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
    if v_21 < 64 {
      let v_22 = (v_21 >> 3u) * 4;
      let v_23 = i32(u32(v_21) % 8u);
      let v_24 = min(v_4 + v_22, 12);
      let v_25 = min((block_y * 32) + (v_23 * 4), 12);
      let v_26 = i32(u32(v_25) % 16u);
      let v_27 = ((((v_25 >> 4u) * 16) + v_24) * 16) + v_26;
      let v_28 = weights_1[(v_27 >> 2u)];
      let v_29 = weights_1[((v_27 >> 2u) + 4)];
      let v_30 = weights_1[((v_27 >> 2u) + 8)];
      let v_31 = weights_1[((v_27 >> 2u) + 12)];
      tile_2[((v_22 * 8) + v_23)] = v_28;
      tile_2[(((v_22 * 8) + v_23) + 8)] = v_29;
      tile_2[(((v_22 * 8) + v_23) + 16)] = v_30;
      tile_2[(((v_22 * 8) + v_23) + 24)] = v_31;
    }
    let v_32 = i32(u32(thread + 64) % 128u);
    if v_32 < 64 {
      let v_33 = (v_32 >> 3u) * 4;
      let v_34 = i32(u32(v_32) % 8u);
      let v_35 = min(v_4 + v_33, 12);
      let v_36 = min((block_y * 32) + (v_34 * 4), 12);
      let v_37 = i32(u32(v_36) % 16u);
      let v_38 = ((((v_36 >> 4u) * 16) + v_35) * 16) + v_37;
      let v_39 = weights_2[(v_38 >> 2u)];
      let v_40 = weights_2[((v_38 >> 2u) + 4)];
      let v_41 = weights_2[((v_38 >> 2u) + 8)];
      let v_42 = weights_2[((v_38 >> 2u) + 12)];
      tile_3[((v_33 * 8) + v_34)] = v_39;
      tile_3[(((v_33 * 8) + v_34) + 8)] = v_40;
      tile_3[(((v_33 * 8) + v_34) + 16)] = v_41;
      tile_3[(((v_33 * 8) + v_34) + 24)] = v_42;
    }
    workgroupBarrier();
    let v_43 = tile_2[v_3];
    let v_44 = tile_2[(v_3 + 8)];
    let v_45 = tile_2[(v_3 + 16)];
    let v_46 = tile_2[(v_3 + 24)];
    let v_47 = tile_3[v_3];
    let v_48 = tile_3[(v_3 + 8)];
    let v_49 = tile_3[(v_3 + 16)];
    let v_50 = tile_3[(v_3 + 24)];
    let v_51 = tile_1[(v_2 * 8)];
    r_1 = (v_46 * vec4<f32>(v_51.w)) + ((v_45 * vec4<f32>(v_51.z)) + ((v_44 * vec4<f32>(v_51.y)) + ((v_43 * vec4<f32>(v_51.x)) + r_1)));
    r_2 = (v_50 * vec4<f32>(v_51.w)) + ((v_49 * vec4<f32>(v_51.z)) + ((v_48 * vec4<f32>(v_51.y)) + ((v_47 * vec4<f32>(v_51.x)) + r_2)));
    let v_52 = tile_1[((v_2 * 8) + 8)];
    r_3 = (v_46 * vec4<f32>(v_52.w)) + ((v_45 * vec4<f32>(v_52.z)) + ((v_44 * vec4<f32>(v_52.y)) + ((v_43 * vec4<f32>(v_52.x)) + r_3)));
    r_4 = (v_50 * vec4<f32>(v_52.w)) + ((v_49 * vec4<f32>(v_52.z)) + ((v_48 * vec4<f32>(v_52.y)) + ((v_47 * vec4<f32>(v_52.x)) + r_4)));
    let v_53 = tile_1[((v_2 * 8) + 16)];
    r_5 = (v_46 * vec4<f32>(v_53.w)) + ((v_45 * vec4<f32>(v_53.z)) + ((v_44 * vec4<f32>(v_53.y)) + ((v_43 * vec4<f32>(v_53.x)) + r_5)));
    r_6 = (v_50 * vec4<f32>(v_53.w)) + ((v_49 * vec4<f32>(v_53.z)) + ((v_48 * vec4<f32>(v_53.y)) + ((v_47 * vec4<f32>(v_53.x)) + r_6)));
    let v_54 = tile_1[((v_2 * 8) + 24)];
    r_7 = (v_46 * vec4<f32>(v_54.w)) + ((v_45 * vec4<f32>(v_54.z)) + ((v_44 * vec4<f32>(v_54.y)) + ((v_43 * vec4<f32>(v_54.x)) + r_7)));
    r_8 = (v_50 * vec4<f32>(v_54.w)) + ((v_49 * vec4<f32>(v_54.z)) + ((v_48 * vec4<f32>(v_54.y)) + ((v_47 * vec4<f32>(v_54.x)) + r_8)));
    let v_55 = tile_2[(v_3 + 32)];
    let v_56 = tile_2[(v_3 + 40)];
    let v_57 = tile_2[(v_3 + 48)];
    let v_58 = tile_2[(v_3 + 56)];
    let v_59 = tile_3[(v_3 + 32)];
    let v_60 = tile_3[(v_3 + 40)];
    let v_61 = tile_3[(v_3 + 48)];
    let v_62 = tile_3[(v_3 + 56)];
    let v_63 = tile_1[((v_2 * 8) + 1)];
    r_1 = (v_58 * vec4<f32>(v_63.w)) + ((v_57 * vec4<f32>(v_63.z)) + ((v_56 * vec4<f32>(v_63.y)) + ((v_55 * vec4<f32>(v_63.x)) + r_1)));
    r_2 = (v_62 * vec4<f32>(v_63.w)) + ((v_61 * vec4<f32>(v_63.z)) + ((v_60 * vec4<f32>(v_63.y)) + ((v_59 * vec4<f32>(v_63.x)) + r_2)));
    let v_64 = tile_1[((v_2 * 8) + 9)];
    r_3 = (v_58 * vec4<f32>(v_64.w)) + ((v_57 * vec4<f32>(v_64.z)) + ((v_56 * vec4<f32>(v_64.y)) + ((v_55 * vec4<f32>(v_64.x)) + r_3)));
    r_4 = (v_62 * vec4<f32>(v_64.w)) + ((v_61 * vec4<f32>(v_64.z)) + ((v_60 * vec4<f32>(v_64.y)) + ((v_59 * vec4<f32>(v_64.x)) + r_4)));
    let v_65 = tile_1[((v_2 * 8) + 17)];
    r_5 = (v_58 * vec4<f32>(v_65.w)) + ((v_57 * vec4<f32>(v_65.z)) + ((v_56 * vec4<f32>(v_65.y)) + ((v_55 * vec4<f32>(v_65.x)) + r_5)));
    r_6 = (v_62 * vec4<f32>(v_65.w)) + ((v_61 * vec4<f32>(v_65.z)) + ((v_60 * vec4<f32>(v_65.y)) + ((v_59 * vec4<f32>(v_65.x)) + r_6)));
    let v_66 = tile_1[((v_2 * 8) + 25)];
    r_7 = (v_58 * vec4<f32>(v_66.w)) + ((v_57 * vec4<f32>(v_66.z)) + ((v_56 * vec4<f32>(v_66.y)) + ((v_55 * vec4<f32>(v_66.x)) + r_7)));
    r_8 = (v_62 * vec4<f32>(v_66.w)) + ((v_61 * vec4<f32>(v_66.z)) + ((v_60 * vec4<f32>(v_66.y)) + ((v_59 * vec4<f32>(v_66.x)) + r_8)));
    let v_67 = tile_2[(v_3 + 64)];
    let v_68 = tile_2[(v_3 + 72)];
    let v_69 = tile_2[(v_3 + 80)];
    let v_70 = tile_2[(v_3 + 88)];
    let v_71 = tile_3[(v_3 + 64)];
    let v_72 = tile_3[(v_3 + 72)];
    let v_73 = tile_3[(v_3 + 80)];
    let v_74 = tile_3[(v_3 + 88)];
    let v_75 = tile_1[((v_2 * 8) + 2)];
    r_1 = (v_70 * vec4<f32>(v_75.w)) + ((v_69 * vec4<f32>(v_75.z)) + ((v_68 * vec4<f32>(v_75.y)) + ((v_67 * vec4<f32>(v_75.x)) + r_1)));
    r_2 = (v_74 * vec4<f32>(v_75.w)) + ((v_73 * vec4<f32>(v_75.z)) + ((v_72 * vec4<f32>(v_75.y)) + ((v_71 * vec4<f32>(v_75.x)) + r_2)));
    let v_76 = tile_1[((v_2 * 8) + 10)];
    r_3 = (v_70 * vec4<f32>(v_76.w)) + ((v_69 * vec4<f32>(v_76.z)) + ((v_68 * vec4<f32>(v_76.y)) + ((v_67 * vec4<f32>(v_76.x)) + r_3)));
    r_4 = (v_74 * vec4<f32>(v_76.w)) + ((v_73 * vec4<f32>(v_76.z)) + ((v_72 * vec4<f32>(v_76.y)) + ((v_71 * vec4<f32>(v_76.x)) + r_4)));
    let v_77 = tile_1[((v_2 * 8) + 18)];
    r_5 = (v_70 * vec4<f32>(v_77.w)) + ((v_69 * vec4<f32>(v_77.z)) + ((v_68 * vec4<f32>(v_77.y)) + ((v_67 * vec4<f32>(v_77.x)) + r_5)));
    r_6 = (v_74 * vec4<f32>(v_77.w)) + ((v_73 * vec4<f32>(v_77.z)) + ((v_72 * vec4<f32>(v_77.y)) + ((v_71 * vec4<f32>(v_77.x)) + r_6)));
    let v_78 = tile_1[((v_2 * 8) + 26)];
    r_7 = (v_70 * vec4<f32>(v_78.w)) + ((v_69 * vec4<f32>(v_78.z)) + ((v_68 * vec4<f32>(v_78.y)) + ((v_67 * vec4<f32>(v_78.x)) + r_7)));
    r_8 = (v_74 * vec4<f32>(v_78.w)) + ((v_73 * vec4<f32>(v_78.z)) + ((v_72 * vec4<f32>(v_78.y)) + ((v_71 * vec4<f32>(v_78.x)) + r_8)));
    let v_79 = tile_2[(v_3 + 96)];
    let v_80 = tile_2[(v_3 + 104)];
    let v_81 = tile_2[(v_3 + 112)];
    let v_82 = tile_2[(v_3 + 120)];
    let v_83 = tile_3[(v_3 + 96)];
    let v_84 = tile_3[(v_3 + 104)];
    let v_85 = tile_3[(v_3 + 112)];
    let v_86 = tile_3[(v_3 + 120)];
    let v_87 = tile_1[((v_2 * 8) + 3)];
    r_1 = (v_82 * vec4<f32>(v_87.w)) + ((v_81 * vec4<f32>(v_87.z)) + ((v_80 * vec4<f32>(v_87.y)) + ((v_79 * vec4<f32>(v_87.x)) + r_1)));
    r_2 = (v_86 * vec4<f32>(v_87.w)) + ((v_85 * vec4<f32>(v_87.z)) + ((v_84 * vec4<f32>(v_87.y)) + ((v_83 * vec4<f32>(v_87.x)) + r_2)));
    let v_88 = tile_1[((v_2 * 8) + 11)];
    r_3 = (v_82 * vec4<f32>(v_88.w)) + ((v_81 * vec4<f32>(v_88.z)) + ((v_80 * vec4<f32>(v_88.y)) + ((v_79 * vec4<f32>(v_88.x)) + r_3)));
    r_4 = (v_86 * vec4<f32>(v_88.w)) + ((v_85 * vec4<f32>(v_88.z)) + ((v_84 * vec4<f32>(v_88.y)) + ((v_83 * vec4<f32>(v_88.x)) + r_4)));
    let v_89 = tile_1[((v_2 * 8) + 19)];
    r_5 = (v_82 * vec4<f32>(v_89.w)) + ((v_81 * vec4<f32>(v_89.z)) + ((v_80 * vec4<f32>(v_89.y)) + ((v_79 * vec4<f32>(v_89.x)) + r_5)));
    r_6 = (v_86 * vec4<f32>(v_89.w)) + ((v_85 * vec4<f32>(v_89.z)) + ((v_84 * vec4<f32>(v_89.y)) + ((v_83 * vec4<f32>(v_89.x)) + r_6)));
    let v_90 = tile_1[((v_2 * 8) + 27)];
    r_7 = (v_82 * vec4<f32>(v_90.w)) + ((v_81 * vec4<f32>(v_90.z)) + ((v_80 * vec4<f32>(v_90.y)) + ((v_79 * vec4<f32>(v_90.x)) + r_7)));
    r_8 = (v_86 * vec4<f32>(v_90.w)) + ((v_85 * vec4<f32>(v_90.z)) + ((v_84 * vec4<f32>(v_90.y)) + ((v_83 * vec4<f32>(v_90.x)) + r_8)));
    let v_91 = tile_2[(v_3 + 128)];
    let v_92 = tile_2[(v_3 + 136)];
    let v_93 = tile_2[(v_3 + 144)];
    let v_94 = tile_2[(v_3 + 152)];
    let v_95 = tile_3[(v_3 + 128)];
    let v_96 = tile_3[(v_3 + 136)];
    let v_97 = tile_3[(v_3 + 144)];
    let v_98 = tile_3[(v_3 + 152)];
    let v_99 = tile_1[((v_2 * 8) + 4)];
    r_1 = (v_94 * vec4<f32>(v_99.w)) + ((v_93 * vec4<f32>(v_99.z)) + ((v_92 * vec4<f32>(v_99.y)) + ((v_91 * vec4<f32>(v_99.x)) + r_1)));
    r_2 = (v_98 * vec4<f32>(v_99.w)) + ((v_97 * vec4<f32>(v_99.z)) + ((v_96 * vec4<f32>(v_99.y)) + ((v_95 * vec4<f32>(v_99.x)) + r_2)));
    let v_100 = tile_1[((v_2 * 8) + 12)];
    r_3 = (v_94 * vec4<f32>(v_100.w)) + ((v_93 * vec4<f32>(v_100.z)) + ((v_92 * vec4<f32>(v_100.y)) + ((v_91 * vec4<f32>(v_100.x)) + r_3)));
    r_4 = (v_98 * vec4<f32>(v_100.w)) + ((v_97 * vec4<f32>(v_100.z)) + ((v_96 * vec4<f32>(v_100.y)) + ((v_95 * vec4<f32>(v_100.x)) + r_4)));
    let v_101 = tile_1[((v_2 * 8) + 20)];
    r_5 = (v_94 * vec4<f32>(v_101.w)) + ((v_93 * vec4<f32>(v_101.z)) + ((v_92 * vec4<f32>(v_101.y)) + ((v_91 * vec4<f32>(v_101.x)) + r_5)));
    r_6 = (v_98 * vec4<f32>(v_101.w)) + ((v_97 * vec4<f32>(v_101.z)) + ((v_96 * vec4<f32>(v_101.y)) + ((v_95 * vec4<f32>(v_101.x)) + r_6)));
    let v_102 = tile_1[((v_2 * 8) + 28)];
    r_7 = (v_94 * vec4<f32>(v_102.w)) + ((v_93 * vec4<f32>(v_102.z)) + ((v_92 * vec4<f32>(v_102.y)) + ((v_91 * vec4<f32>(v_102.x)) + r_7)));
    r_8 = (v_98 * vec4<f32>(v_102.w)) + ((v_97 * vec4<f32>(v_102.z)) + ((v_96 * vec4<f32>(v_102.y)) + ((v_95 * vec4<f32>(v_102.x)) + r_8)));
    let v_103 = tile_2[(v_3 + 160)];
    let v_104 = tile_2[(v_3 + 168)];
    let v_105 = tile_2[(v_3 + 176)];
    let v_106 = tile_2[(v_3 + 184)];
    let v_107 = tile_3[(v_3 + 160)];
    let v_108 = tile_3[(v_3 + 168)];
    let v_109 = tile_3[(v_3 + 176)];
    let v_110 = tile_3[(v_3 + 184)];
    let v_111 = tile_1[((v_2 * 8) + 5)];
    r_1 = (v_106 * vec4<f32>(v_111.w)) + ((v_105 * vec4<f32>(v_111.z)) + ((v_104 * vec4<f32>(v_111.y)) + ((v_103 * vec4<f32>(v_111.x)) + r_1)));
    r_2 = (v_110 * vec4<f32>(v_111.w)) + ((v_109 * vec4<f32>(v_111.z)) + ((v_108 * vec4<f32>(v_111.y)) + ((v_107 * vec4<f32>(v_111.x)) + r_2)));
    let v_112 = tile_1[((v_2 * 8) + 13)];
    r_3 = (v_106 * vec4<f32>(v_112.w)) + ((v_105 * vec4<f32>(v_112.z)) + ((v_104 * vec4<f32>(v_112.y)) + ((v_103 * vec4<f32>(v_112.x)) + r_3)));
    r_4 = (v_110 * vec4<f32>(v_112.w)) + ((v_109 * vec4<f32>(v_112.z)) + ((v_108 * vec4<f32>(v_112.y)) + ((v_107 * vec4<f32>(v_112.x)) + r_4)));
    let v_113 = tile_1[((v_2 * 8) + 21)];
    r_5 = (v_106 * vec4<f32>(v_113.w)) + ((v_105 * vec4<f32>(v_113.z)) + ((v_104 * vec4<f32>(v_113.y)) + ((v_103 * vec4<f32>(v_113.x)) + r_5)));
    r_6 = (v_110 * vec4<f32>(v_113.w)) + ((v_109 * vec4<f32>(v_113.z)) + ((v_108 * vec4<f32>(v_113.y)) + ((v_107 * vec4<f32>(v_113.x)) + r_6)));
    let v_114 = tile_1[((v_2 * 8) + 29)];
    r_7 = (v_106 * vec4<f32>(v_114.w)) + ((v_105 * vec4<f32>(v_114.z)) + ((v_104 * vec4<f32>(v_114.y)) + ((v_103 * vec4<f32>(v_114.x)) + r_7)));
    r_8 = (v_110 * vec4<f32>(v_114.w)) + ((v_109 * vec4<f32>(v_114.z)) + ((v_108 * vec4<f32>(v_114.y)) + ((v_107 * vec4<f32>(v_114.x)) + r_8)));
    let v_115 = tile_2[(v_3 + 192)];
    let v_116 = tile_2[(v_3 + 200)];
    let v_117 = tile_2[(v_3 + 208)];
    let v_118 = tile_2[(v_3 + 216)];
    let v_119 = tile_3[(v_3 + 192)];
    let v_120 = tile_3[(v_3 + 200)];
    let v_121 = tile_3[(v_3 + 208)];
    let v_122 = tile_3[(v_3 + 216)];
    let v_123 = tile_1[((v_2 * 8) + 6)];
    r_1 = (v_118 * vec4<f32>(v_123.w)) + ((v_117 * vec4<f32>(v_123.z)) + ((v_116 * vec4<f32>(v_123.y)) + ((v_115 * vec4<f32>(v_123.x)) + r_1)));
    r_2 = (v_122 * vec4<f32>(v_123.w)) + ((v_121 * vec4<f32>(v_123.z)) + ((v_120 * vec4<f32>(v_123.y)) + ((v_119 * vec4<f32>(v_123.x)) + r_2)));
    let v_124 = tile_1[((v_2 * 8) + 14)];
    r_3 = (v_118 * vec4<f32>(v_124.w)) + ((v_117 * vec4<f32>(v_124.z)) + ((v_116 * vec4<f32>(v_124.y)) + ((v_115 * vec4<f32>(v_124.x)) + r_3)));
    r_4 = (v_122 * vec4<f32>(v_124.w)) + ((v_121 * vec4<f32>(v_124.z)) + ((v_120 * vec4<f32>(v_124.y)) + ((v_119 * vec4<f32>(v_124.x)) + r_4)));
    let v_125 = tile_1[((v_2 * 8) + 22)];
    r_5 = (v_118 * vec4<f32>(v_125.w)) + ((v_117 * vec4<f32>(v_125.z)) + ((v_116 * vec4<f32>(v_125.y)) + ((v_115 * vec4<f32>(v_125.x)) + r_5)));
    r_6 = (v_122 * vec4<f32>(v_125.w)) + ((v_121 * vec4<f32>(v_125.z)) + ((v_120 * vec4<f32>(v_125.y)) + ((v_119 * vec4<f32>(v_125.x)) + r_6)));
    let v_126 = tile_1[((v_2 * 8) + 30)];
    r_7 = (v_118 * vec4<f32>(v_126.w)) + ((v_117 * vec4<f32>(v_126.z)) + ((v_116 * vec4<f32>(v_126.y)) + ((v_115 * vec4<f32>(v_126.x)) + r_7)));
    r_8 = (v_122 * vec4<f32>(v_126.w)) + ((v_121 * vec4<f32>(v_126.z)) + ((v_120 * vec4<f32>(v_126.y)) + ((v_119 * vec4<f32>(v_126.x)) + r_8)));
    let v_127 = tile_2[(v_3 + 224)];
    let v_128 = tile_2[(v_3 + 232)];
    let v_129 = tile_2[(v_3 + 240)];
    let v_130 = tile_2[(v_3 + 248)];
    let v_131 = tile_3[(v_3 + 224)];
    let v_132 = tile_3[(v_3 + 232)];
    let v_133 = tile_3[(v_3 + 240)];
    let v_134 = tile_3[(v_3 + 248)];
    let v_135 = tile_1[((v_2 * 8) + 7)];
    r_1 = (v_130 * vec4<f32>(v_135.w)) + ((v_129 * vec4<f32>(v_135.z)) + ((v_128 * vec4<f32>(v_135.y)) + ((v_127 * vec4<f32>(v_135.x)) + r_1)));
    r_2 = (v_134 * vec4<f32>(v_135.w)) + ((v_133 * vec4<f32>(v_135.z)) + ((v_132 * vec4<f32>(v_135.y)) + ((v_131 * vec4<f32>(v_135.x)) + r_2)));
    let v_136 = tile_1[((v_2 * 8) + 15)];
    r_3 = (v_130 * vec4<f32>(v_136.w)) + ((v_129 * vec4<f32>(v_136.z)) + ((v_128 * vec4<f32>(v_136.y)) + ((v_127 * vec4<f32>(v_136.x)) + r_3)));
    r_4 = (v_134 * vec4<f32>(v_136.w)) + ((v_133 * vec4<f32>(v_136.z)) + ((v_132 * vec4<f32>(v_136.y)) + ((v_131 * vec4<f32>(v_136.x)) + r_4)));
    let v_137 = tile_1[((v_2 * 8) + 23)];
    r_5 = (v_130 * vec4<f32>(v_137.w)) + ((v_129 * vec4<f32>(v_137.z)) + ((v_128 * vec4<f32>(v_137.y)) + ((v_127 * vec4<f32>(v_137.x)) + r_5)));
    r_6 = (v_134 * vec4<f32>(v_137.w)) + ((v_133 * vec4<f32>(v_137.z)) + ((v_132 * vec4<f32>(v_137.y)) + ((v_131 * vec4<f32>(v_137.x)) + r_6)));
    let v_138 = tile_1[((v_2 * 8) + 31)];
    r_7 = (v_130 * vec4<f32>(v_138.w)) + ((v_129 * vec4<f32>(v_138.z)) + ((v_128 * vec4<f32>(v_138.y)) + ((v_127 * vec4<f32>(v_138.x)) + r_7)));
    r_8 = (v_134 * vec4<f32>(v_138.w)) + ((v_133 * vec4<f32>(v_138.z)) + ((v_132 * vec4<f32>(v_138.y)) + ((v_131 * vec4<f32>(v_138.x)) + r_8)));
    workgroupBarrier();
  }
  let v_139 = v_1 + v_2;
  let v_140 = (block_y * 32) + (v_3 * 4);
  if (v_139 < sizes.rows_1) & (v_140 < 16) {
    let v_141 = (v_139 * 16) + v_140;
    let v_142 = r_1;
    let v_143 = r_2;
    let v_144 = min(vec4<f32>(126.0f), v_143 * vec4<f32>(-1.442695f));
    let v_145 = select(exp2(v_144), vec4<f32>(0.0f), v_144 < vec4<f32>(-126.0f));
    let v_146 = vec4<f32>(1.0f) / (v_145 + vec4<f32>(1.0f));
    let v_147 = v_143 * v_146;
    let v_148 = v_147 * v_142;
    output_1[(v_141 >> 2u)] = v_148;
  }
  let v_149 = (v_1 + v_2) + 1;
  let v_150 = (block_y * 32) + (v_3 * 4);
  if (v_149 < sizes.rows_1) & (v_150 < 16) {
    let v_151 = (v_149 * 16) + v_150;
    let v_152 = r_3;
    let v_153 = r_4;
    let v_154 = min(vec4<f32>(126.0f), v_153 * vec4<f32>(-1.442695f));
    let v_155 = select(exp2(v_154), vec4<f32>(0.0f), v_154 < vec4<f32>(-126.0f));
    let v_156 = vec4<f32>(1.0f) / (v_155 + vec4<f32>(1.0f));
    let v_157 = v_153 * v_156;
    let v_158 = v_157 * v_152;
    output_1[(v_151 >> 2u)] = v_158;
  }
  let v_159 = (v_1 + v_2) + 2;
  let v_160 = (block_y * 32) + (v_3 * 4);
  if (v_159 < sizes.rows_1) & (v_160 < 16) {
    let v_161 = (v_159 * 16) + v_160;
    let v_162 = r_5;
    let v_163 = r_6;
    let v_164 = min(vec4<f32>(126.0f), v_163 * vec4<f32>(-1.442695f));
    let v_165 = select(exp2(v_164), vec4<f32>(0.0f), v_164 < vec4<f32>(-126.0f));
    let v_166 = vec4<f32>(1.0f) / (v_165 + vec4<f32>(1.0f));
    let v_167 = v_163 * v_166;
    let v_168 = v_167 * v_162;
    output_1[(v_161 >> 2u)] = v_168;
  }
  let v_169 = (v_1 + v_2) + 3;
  let v_170 = (block_y * 32) + (v_3 * 4);
  if (v_169 < sizes.rows_1) & (v_170 < 16) {
    let v_171 = (v_169 * 16) + v_170;
    let v_172 = r_7;
    let v_173 = r_8;
    let v_174 = min(vec4<f32>(126.0f), v_173 * vec4<f32>(-1.442695f));
    let v_175 = select(exp2(v_174), vec4<f32>(0.0f), v_174 < vec4<f32>(-126.0f));
    let v_176 = vec4<f32>(1.0f) / (v_175 + vec4<f32>(1.0f));
    let v_177 = v_173 * v_176;
    let v_178 = v_177 * v_172;
    output_1[(v_171 >> 2u)] = v_178;
  }
}
