// attend_tiled_f3965b8785
// For example, step 15 of program 1 in plan.json:
//   n0 = (1 < query.shape[1]) && (8 < query.shape[1])
//   n1 = (((query.shape[1] * 2) + 64) - 1) // 64
//   n2 = ((total_sequence_length[0] + 64) - 1) // 64
//   n3 = max(256 // (n1 * query.shape[0]), 1)
//   n4 = ((n2 + n3) - 1) // n3
//   n5 = ((n2 + n4) - 1) // n4
//   n6 = (n1 * n5) * query.shape[0]
//   runs if n0 && (0 < n6)
//   sizes.blocks = n6
//   sizes.blocks_x = n1
//   sizes.blocks_y = n5
//   sizes.sequence_1 = query.shape[1]
//   sizes.past_rows_1 = past_key.shape[2]
//   sizes.table_rows_1 = cos_cache.shape[0]
//   sizes.total_1 = total_sequence_length[0]
//   sizes.rows_1 = max(past_key.shape[2], total_sequence_length[0])
//   sizes.splits_1 = n5
//   binding 1 = seqlens_k
//   binding 2 = output
//   binding 3 = inplace ? past_key : present_key
//   binding 4 = inplace ? past_value : present_value
//   binding 5 = workspace[2], of (n0 ? ((((query.shape[0] * query.shape[1]) * ((1 < n5) ? n5 : 0)) * 40) * 4) : 0) bytes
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
  splits_1: i32,
}
@group(0) @binding(0) var<uniform> sizes: Sizes;
@group(0) @binding(1) var<storage, read> seqlens_k_1: array<i32>; // int32
@group(0) @binding(2) var<storage, read_write> output_1: array<vec4<u32>>; // uint32
@group(0) @binding(3) var<storage, read> keys_1: array<vec4<u32>>; // uint32
@group(0) @binding(4) var<storage, read> values_1: array<vec4<u32>>; // uint32
@group(0) @binding(5) var<storage, read_write> partials_1: array<vec4<f32>>; // float32
var<workgroup> tile_1: array<vec4<f32>, 480>;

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
  let v_2 = sizes.splits_1;
  let v_3 = seqlens_k_1[block_z];
  let v_4 = ((((v_3 + 1) < 1) | ((v_3 + 1) > sizes.total_1)) | (select((v_3 + 1) - min(sizes.sequence_1, v_3 + 1), v_3 + 1, false) > sizes.past_rows_1)) | ((min(sizes.sequence_1, v_3 + 1) > 0) & ((((v_3 + 1) - 1) < 0) | (((v_3 + 1) - 1) >= sizes.table_rows_1)));
  let v_5 = select(min(sizes.sequence_1, v_3 + 1), 0, v_4);
  let v_6 = select(v_3 + 1, 0, v_4);
  let v_7 = v_1 * 2;
  let v_8 = (((v_7 - 1) >> 6u) - block_x) * 64;
  let v_9 = min(v_8, v_7 - 1);
  let v_10 = v_9 >> 1u;
  let v_11 = i32(u32(v_9) % 2u);
  let v_12 = min(v_8 + 63, v_7 - 1);
  let v_13 = v_12 >> 1u;
  let v_14 = i32(u32(v_12) % 2u);
  let v_15 = select(0, ((((v_6 - v_5) + max(min(v_13, v_5 - 1), 0)) + 1) - 1) + 1, v_10 < v_5);
  let v_16 = floor_divide(((((v_15 + 32) - 1) >> 5u) + v_2) - 1, v_2) * 32;
  let v_17 = min(block_y * v_16, v_15);
  let v_18 = min(min(block_y * v_16, v_15) + v_16, v_15);
  let v_19 = block_z * sizes.rows_1;
  let v_20 = (((thread >> 1u) >> 3u) * 2) + i32(u32(thread) % 2u);
  let v_21 = i32(u32(thread >> 1u) % 8u);
  var r_1: vec4<f32>;
  r_1 = vec4<f32>(-1e+30f);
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
  let v_22 = max((v_18 - v_17) + 31, 0) >> 5u;
  for (var i_1 = 0; i_1 < v_22; i_1++) {
    let v_23 = v_17 + (i_1 * 32);
    var r_7: vec4<f32>;
    r_7 = vec4<f32>(0.0f);
    var r_8: vec4<f32>;
    r_8 = vec4<f32>(0.0f);
    var r_9: vec4<f32>;
    r_9 = vec4<f32>(0.0f);
    var r_10: vec4<f32>;
    r_10 = vec4<f32>(0.0f);
    let v_24 = thread >> 2u;
    let v_25 = i32(u32(thread) % 4u);
    let v_26 = min(v_8 + v_24, v_7 - 1);
    let v_27 = v_26 >> 1u;
    let v_28 = i32(u32(v_26) % 2u);
    let v_29 = (((block_z * sizes.sequence_1) + v_27) * 2) + v_28;
    let v_30 = thread + 128;
    let v_31 = v_30 >> 2u;
    let v_32 = i32(u32(v_30) % 4u);
    let v_33 = min(v_8 + v_31, v_7 - 1);
    let v_34 = v_33 >> 1u;
    let v_35 = i32(u32(v_33) % 2u);
    let v_36 = (((block_z * sizes.sequence_1) + v_34) * 2) + v_35;
    let v_37 = thread >> 2u;
    let v_38 = i32(u32(thread) % 4u);
    let v_39 = v_19 + min(v_23 + v_37, v_18 - 1);
    let v_40 = ((v_37 + 64) * 5) + v_38;
    let v_41 = min(v_25, 3);
    let v_42 = (v_29 * 16) + (v_41 * 4);
    let v_43 = output_1[(v_42 >> 2u)];
    var r_11: vec4<u32>;
    r_11 = v_43;
    let v_44 = min(v_32, 3);
    let v_45 = (v_36 * 16) + (v_44 * 4);
    let v_46 = output_1[(v_45 >> 2u)];
    var r_12: vec4<u32>;
    r_12 = v_46;
    let v_47 = min(v_38, 3);
    let v_48 = (v_39 * 16) + (v_47 * 4);
    let v_49 = keys_1[(v_48 >> 2u)];
    var r_13: vec4<u32>;
    r_13 = v_49;
    for (var i_2 = 0; i_2 < 1; i_2++) {
      workgroupBarrier();
      let v_50 = bitcast<vec4<f32>>(vec4<u32>(r_11.x, r_11.y, r_11.z, r_11.w));
      let v_51 = (i_2 * 4) + v_25;
      let v_52 = (v_24 * 5) + v_25;
      if true {
        let v_53 = v_50 * vec4<f32>(0.36067376f);
        tile_1[v_52] = v_53;
      }
      let v_54 = bitcast<vec4<f32>>(vec4<u32>(r_12.x, r_12.y, r_12.z, r_12.w));
      let v_55 = (i_2 * 4) + v_32;
      let v_56 = (v_31 * 5) + v_32;
      if true {
        let v_57 = v_54 * vec4<f32>(0.36067376f);
        tile_1[v_56] = v_57;
      }
      let v_58 = bitcast<vec4<f32>>(vec4<u32>(r_13.x, r_13.y, r_13.z, r_13.w));
      if true {
        tile_1[v_40] = v_58;
      }
      workgroupBarrier();
      let v_59 = min(((i_2 + 1) * 4) + v_25, 3);
      let v_60 = (v_29 * 16) + (v_59 * 4);
      let v_61 = output_1[(v_60 >> 2u)];
      r_11 = v_61;
      let v_62 = min(((i_2 + 1) * 4) + v_32, 3);
      let v_63 = (v_36 * 16) + (v_62 * 4);
      let v_64 = output_1[(v_63 >> 2u)];
      r_12 = v_64;
      let v_65 = min(((i_2 + 1) * 4) + v_38, 3);
      let v_66 = (v_39 * 16) + (v_65 * 4);
      let v_67 = keys_1[(v_66 >> 2u)];
      r_13 = v_67;
      for (var i_3 = 0; i_3 < 4; i_3++) {
        let v_68 = (v_21 * 5) + i_3;
        let v_69 = (v_20 * 5) + i_3;
        let v_70 = tile_1[(v_68 + 320)];
        let v_71 = tile_1[(v_68 + 360)];
        let v_72 = tile_1[(v_68 + 400)];
        let v_73 = tile_1[(v_68 + 440)];
        let v_74 = tile_1[v_69];
        let v_75 = tile_1[(v_69 + 80)];
        let v_76 = tile_1[(v_69 + 160)];
        let v_77 = tile_1[(v_69 + 240)];
        let v_78 = vec4<f32>(v_74.x, v_75.x, v_76.x, v_77.x);
        let v_79 = vec4<f32>(v_74.y, v_75.y, v_76.y, v_77.y);
        let v_80 = vec4<f32>(v_74.z, v_75.z, v_76.z, v_77.z);
        let v_81 = vec4<f32>(v_74.w, v_75.w, v_76.w, v_77.w);
        r_7 = fma(v_78, vec4<f32>(v_70.x), r_7);
        r_8 = fma(v_78, vec4<f32>(v_71.x), r_8);
        r_9 = fma(v_78, vec4<f32>(v_72.x), r_9);
        r_10 = fma(v_78, vec4<f32>(v_73.x), r_10);
        r_7 = fma(v_79, vec4<f32>(v_70.y), r_7);
        r_8 = fma(v_79, vec4<f32>(v_71.y), r_8);
        r_9 = fma(v_79, vec4<f32>(v_72.y), r_9);
        r_10 = fma(v_79, vec4<f32>(v_73.y), r_10);
        r_7 = fma(v_80, vec4<f32>(v_70.z), r_7);
        r_8 = fma(v_80, vec4<f32>(v_71.z), r_8);
        r_9 = fma(v_80, vec4<f32>(v_72.z), r_9);
        r_10 = fma(v_80, vec4<f32>(v_73.z), r_10);
        r_7 = fma(v_81, vec4<f32>(v_70.w), r_7);
        r_8 = fma(v_81, vec4<f32>(v_71.w), r_8);
        r_9 = fma(v_81, vec4<f32>(v_72.w), r_9);
        r_10 = fma(v_81, vec4<f32>(v_73.w), r_10);
      }
    }
    let v_82 = min(thread, 63);
    let v_83 = v_82 >> 2u;
    let v_84 = i32(u32(v_82) % 4u);
    let v_85 = ((v_83 * 4) + v_84) + 288;
    let v_86 = v_19 + min(v_23 + v_83, v_18 - 1);
    let v_87 = (v_86 * 16) + (v_84 * 4);
    let v_88 = values_1[(v_87 >> 2u)];
    var r_14: vec4<u32>;
    r_14 = v_88;
    let v_89 = v_23 + v_21;
    let v_90 = (v_23 + v_21) + 8;
    let v_91 = (v_23 + v_21) + 16;
    let v_92 = (v_23 + v_21) + 24;
    let v_93 = min(v_8 + v_20, v_7 - 1);
    let v_94 = v_93 >> 1u;
    let v_95 = i32(u32(v_93) % 2u);
    let v_96 = min(v_8 + (v_20 + 16), v_7 - 1);
    let v_97 = v_96 >> 1u;
    let v_98 = i32(u32(v_96) % 2u);
    let v_99 = min(v_8 + (v_20 + 32), v_7 - 1);
    let v_100 = v_99 >> 1u;
    let v_101 = i32(u32(v_99) % 2u);
    let v_102 = min(v_8 + (v_20 + 48), v_7 - 1);
    let v_103 = v_102 >> 1u;
    let v_104 = i32(u32(v_102) % 2u);
    r_7 = r_7;
    r_8 = r_8;
    r_9 = r_9;
    r_10 = r_10;
    if !((0 <= v_23) & ((v_23 + 32) <= (((v_6 - v_5) + max(min(v_10, v_5 - 1), 0)) + 1))) {
      let v_105 = vec4<i32>(0, 0, 0, 0);
      let v_106 = vec4<i32>(min(((v_6 - v_5) + max(min(v_94, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_97, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_100, v_5 - 1), 0)) + 1, v_18), min(((v_6 - v_5) + max(min(v_103, v_5 - 1), 0)) + 1, v_18));
      r_7 = select(vec4<f32>(-2e+30f), r_7, (v_105 <= vec4<i32>(v_89)) & (vec4<i32>(v_89) < v_106));
      r_8 = select(vec4<f32>(-2e+30f), r_8, (v_105 <= vec4<i32>(v_90)) & (vec4<i32>(v_90) < v_106));
      r_9 = select(vec4<f32>(-2e+30f), r_9, (v_105 <= vec4<i32>(v_91)) & (vec4<i32>(v_91) < v_106));
      r_10 = select(vec4<f32>(-2e+30f), r_10, (v_105 <= vec4<i32>(v_92)) & (vec4<i32>(v_92) < v_106));
    }
    workgroupBarrier();
    let v_107 = (v_21 * 18) + v_20;
    if true {
      let v_108 = max(max(max(r_7, r_8), r_9), r_10);
      tile_1[v_107] = v_108;
    }
    workgroupBarrier();
    let v_109 = max(max(max(max(max(max(max(tile_1[v_20], tile_1[(v_20 + 18)]), tile_1[(v_20 + 36)]), tile_1[(v_20 + 54)]), tile_1[(v_20 + 72)]), tile_1[(v_20 + 90)]), tile_1[(v_20 + 108)]), tile_1[(v_20 + 126)]);
    let v_110 = max(v_109, r_1);
    let v_111 = (r_1 - v_110) * vec4<f32>(1.0f);
    let v_112 = select(exp2(v_111), vec4<f32>(0.0f), v_111 < vec4<f32>(-126.0f));
    let v_113 = r_2 * v_112;
    let v_114 = (r_7 - v_110) * vec4<f32>(1.0f);
    let v_115 = select(exp2(v_114), vec4<f32>(0.0f), v_114 < vec4<f32>(-126.0f));
    let v_116 = (r_8 - v_110) * vec4<f32>(1.0f);
    let v_117 = select(exp2(v_116), vec4<f32>(0.0f), v_116 < vec4<f32>(-126.0f));
    let v_118 = (r_9 - v_110) * vec4<f32>(1.0f);
    let v_119 = select(exp2(v_118), vec4<f32>(0.0f), v_118 < vec4<f32>(-126.0f));
    let v_120 = (r_10 - v_110) * vec4<f32>(1.0f);
    let v_121 = select(exp2(v_120), vec4<f32>(0.0f), v_120 < vec4<f32>(-126.0f));
    r_1 = v_110;
    r_2 = (((v_113 + v_115) + v_117) + v_119) + v_121;
    r_3 = r_3 * vec4<f32>(v_112.x);
    r_4 = r_4 * vec4<f32>(v_112.y);
    r_5 = r_5 * vec4<f32>(v_112.z);
    r_6 = r_6 * vec4<f32>(v_112.w);
    let v_122 = ((min(v_18 - v_23, 32) + 16) - 1) >> 4u;
    for (var i_4 = 0; i_4 < v_122; i_4++) {
      workgroupBarrier();
      let v_123 = bitcast<vec4<f32>>(vec4<u32>(r_14.x, r_14.y, r_14.z, r_14.w));
      if thread < 64 {
        tile_1[v_85] = v_123;
      }
      let v_124 = (i32(u32(v_21) % 16u) * 18) + v_20;
      if (v_21 >> 4u) == i_4 {
        tile_1[v_124] = v_115;
      }
      let v_125 = v_21 + 8;
      let v_126 = (i32(u32(v_125) % 16u) * 18) + v_20;
      if (v_125 >> 4u) == i_4 {
        tile_1[v_126] = v_117;
      }
      let v_127 = v_21 + 16;
      let v_128 = (i32(u32(v_127) % 16u) * 18) + v_20;
      if (v_127 >> 4u) == i_4 {
        tile_1[v_128] = v_119;
      }
      let v_129 = v_21 + 24;
      let v_130 = (i32(u32(v_129) % 16u) * 18) + v_20;
      if (v_129 >> 4u) == i_4 {
        tile_1[v_130] = v_121;
      }
      workgroupBarrier();
      let v_131 = v_19 + min((v_23 + ((i_4 + 1) * 16)) + v_83, v_18 - 1);
      let v_132 = (v_131 * 16) + (v_84 * 4);
      let v_133 = values_1[(v_132 >> 2u)];
      r_14 = v_133;
      for (var i_5 = 0; i_5 < 4; i_5++) {
        let v_134 = i_5 * 4;
        let v_135 = (v_134 * 18) + v_20;
        let v_136 = min(v_21, 3);
        let v_137 = (v_134 * 4) + v_136;
        let v_138 = tile_1[v_135];
        let v_139 = tile_1[(v_137 + 288)];
        r_3 = fma(v_139, vec4<f32>(v_138.x), r_3);
        r_4 = fma(v_139, vec4<f32>(v_138.y), r_4);
        r_5 = fma(v_139, vec4<f32>(v_138.z), r_5);
        r_6 = fma(v_139, vec4<f32>(v_138.w), r_6);
        let v_140 = tile_1[(v_135 + 18)];
        let v_141 = tile_1[(v_137 + 292)];
        r_3 = fma(v_141, vec4<f32>(v_140.x), r_3);
        r_4 = fma(v_141, vec4<f32>(v_140.y), r_4);
        r_5 = fma(v_141, vec4<f32>(v_140.z), r_5);
        r_6 = fma(v_141, vec4<f32>(v_140.w), r_6);
        let v_142 = tile_1[(v_135 + 36)];
        let v_143 = tile_1[(v_137 + 296)];
        r_3 = fma(v_143, vec4<f32>(v_142.x), r_3);
        r_4 = fma(v_143, vec4<f32>(v_142.y), r_4);
        r_5 = fma(v_143, vec4<f32>(v_142.z), r_5);
        r_6 = fma(v_143, vec4<f32>(v_142.w), r_6);
        let v_144 = tile_1[(v_135 + 54)];
        let v_145 = tile_1[(v_137 + 300)];
        r_3 = fma(v_145, vec4<f32>(v_144.x), r_3);
        r_4 = fma(v_145, vec4<f32>(v_144.y), r_4);
        r_5 = fma(v_145, vec4<f32>(v_144.z), r_5);
        r_6 = fma(v_145, vec4<f32>(v_144.w), r_6);
      }
    }
  }
  workgroupBarrier();
  let v_146 = (v_21 * 18) + v_20;
  if true {
    tile_1[v_146] = r_2;
  }
  workgroupBarrier();
  let v_147 = ((((((tile_1[v_20] + tile_1[(v_20 + 18)]) + tile_1[(v_20 + 36)]) + tile_1[(v_20 + 54)]) + tile_1[(v_20 + 72)]) + tile_1[(v_20 + 90)]) + tile_1[(v_20 + 108)]) + tile_1[(v_20 + 126)];
  r_2 = v_147;
  storageBarrier();
  if v_2 > 1 {
    let v_148 = min(v_8 + v_20, v_7 - 1);
    let v_149 = v_148 >> 1u;
    let v_150 = i32(u32(v_148) % 2u);
    if ((v_8 + v_20) < v_7) & (v_21 < 4) {
      let v_151 = ((((((block_z * sizes.sequence_1) + v_149) * 2) + v_150) * v_2) + block_y) * 5;
      let v_152 = v_151 + v_21;
      partials_1[((v_152 * 4) >> 2u)] = r_3;
      if v_21 == 0 {
        let v_153 = vec4<f32>(r_1.x, r_2.x, r_1.x, r_2.x);
        partials_1[(((v_151 + 4) * 4) >> 2u)] = v_153;
      }
    }
    let v_154 = v_20 + 16;
    let v_155 = min(v_8 + v_154, v_7 - 1);
    let v_156 = v_155 >> 1u;
    let v_157 = i32(u32(v_155) % 2u);
    if ((v_8 + v_154) < v_7) & (v_21 < 4) {
      let v_158 = ((((((block_z * sizes.sequence_1) + v_156) * 2) + v_157) * v_2) + block_y) * 5;
      let v_159 = v_158 + v_21;
      partials_1[((v_159 * 4) >> 2u)] = r_4;
      if v_21 == 0 {
        let v_160 = vec4<f32>(r_1.y, r_2.y, r_1.y, r_2.y);
        partials_1[(((v_158 + 4) * 4) >> 2u)] = v_160;
      }
    }
    let v_161 = v_20 + 32;
    let v_162 = min(v_8 + v_161, v_7 - 1);
    let v_163 = v_162 >> 1u;
    let v_164 = i32(u32(v_162) % 2u);
    if ((v_8 + v_161) < v_7) & (v_21 < 4) {
      let v_165 = ((((((block_z * sizes.sequence_1) + v_163) * 2) + v_164) * v_2) + block_y) * 5;
      let v_166 = v_165 + v_21;
      partials_1[((v_166 * 4) >> 2u)] = r_5;
      if v_21 == 0 {
        let v_167 = vec4<f32>(r_1.z, r_2.z, r_1.z, r_2.z);
        partials_1[(((v_165 + 4) * 4) >> 2u)] = v_167;
      }
    }
    let v_168 = v_20 + 48;
    let v_169 = min(v_8 + v_168, v_7 - 1);
    let v_170 = v_169 >> 1u;
    let v_171 = i32(u32(v_169) % 2u);
    if ((v_8 + v_168) < v_7) & (v_21 < 4) {
      let v_172 = ((((((block_z * sizes.sequence_1) + v_170) * 2) + v_171) * v_2) + block_y) * 5;
      let v_173 = v_172 + v_21;
      partials_1[((v_173 * 4) >> 2u)] = r_6;
      if v_21 == 0 {
        let v_174 = vec4<f32>(r_1.w, r_2.w, r_1.w, r_2.w);
        partials_1[(((v_172 + 4) * 4) >> 2u)] = v_174;
      }
    }
  }
  else {
    let v_175 = min(v_8 + v_20, v_7 - 1);
    let v_176 = v_175 >> 1u;
    let v_177 = i32(u32(v_175) % 2u);
    if ((v_8 + v_20) < v_7) & (v_21 < 4) {
      let v_178 = 1.0f / max(0.5f, r_2.x);
      let v_179 = (((block_z * sizes.sequence_1) + v_176) * 2) + v_177;
      let v_180 = select(vec4<f32>(0.0f), r_3 * vec4<f32>(v_178), v_176 < v_5);
      let v_181 = bitcast<vec4<u32>>(v_180);
      let v_182 = (v_179 * 16) + (v_21 * 4);
      let v_183 = vec4<u32>(v_181.x, v_181.y, v_181.z, v_181.w);
      output_1[(v_182 >> 2u)] = v_183;
    }
    let v_184 = v_20 + 16;
    let v_185 = min(v_8 + v_184, v_7 - 1);
    let v_186 = v_185 >> 1u;
    let v_187 = i32(u32(v_185) % 2u);
    if ((v_8 + v_184) < v_7) & (v_21 < 4) {
      let v_188 = 1.0f / max(0.5f, r_2.y);
      let v_189 = (((block_z * sizes.sequence_1) + v_186) * 2) + v_187;
      let v_190 = select(vec4<f32>(0.0f), r_4 * vec4<f32>(v_188), v_186 < v_5);
      let v_191 = bitcast<vec4<u32>>(v_190);
      let v_192 = (v_189 * 16) + (v_21 * 4);
      let v_193 = vec4<u32>(v_191.x, v_191.y, v_191.z, v_191.w);
      output_1[(v_192 >> 2u)] = v_193;
    }
    let v_194 = v_20 + 32;
    let v_195 = min(v_8 + v_194, v_7 - 1);
    let v_196 = v_195 >> 1u;
    let v_197 = i32(u32(v_195) % 2u);
    if ((v_8 + v_194) < v_7) & (v_21 < 4) {
      let v_198 = 1.0f / max(0.5f, r_2.z);
      let v_199 = (((block_z * sizes.sequence_1) + v_196) * 2) + v_197;
      let v_200 = select(vec4<f32>(0.0f), r_5 * vec4<f32>(v_198), v_196 < v_5);
      let v_201 = bitcast<vec4<u32>>(v_200);
      let v_202 = (v_199 * 16) + (v_21 * 4);
      let v_203 = vec4<u32>(v_201.x, v_201.y, v_201.z, v_201.w);
      output_1[(v_202 >> 2u)] = v_203;
    }
    let v_204 = v_20 + 48;
    let v_205 = min(v_8 + v_204, v_7 - 1);
    let v_206 = v_205 >> 1u;
    let v_207 = i32(u32(v_205) % 2u);
    if ((v_8 + v_204) < v_7) & (v_21 < 4) {
      let v_208 = 1.0f / max(0.5f, r_2.w);
      let v_209 = (((block_z * sizes.sequence_1) + v_206) * 2) + v_207;
      let v_210 = select(vec4<f32>(0.0f), r_6 * vec4<f32>(v_208), v_206 < v_5);
      let v_211 = bitcast<vec4<u32>>(v_210);
      let v_212 = (v_209 * 16) + (v_21 * 4);
      let v_213 = vec4<u32>(v_211.x, v_211.y, v_211.z, v_211.w);
      output_1[(v_212 >> 2u)] = v_213;
    }
  }
}
