// Our side of webgpu_attention.py: node webgpu_attention.mjs JOBS.json, which prints JSON.
import { readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const { modules, timing, jobs } = JSON.parse(readFileSync(process.argv[2]));
const dawn = await import(pathToFileURL(createRequire(`${modules}/`).resolve("webgpu")));
const gpu = dawn.create(["enable-dawn-features=vulkan_enable_f16_on_nvidia"]);
const ARRAYS = { float16: Uint16Array, float32: Float32Array, int32: Int32Array };

/** The same steps as in webgpu_ort.py. */
async function secondsPerRun(session, feeds) {
  const timed = async (runs) => {
    const start = performance.now();
    for (let i = 0; i < runs; i++) await session.enqueue(feeds, [], { inplace: true });
    await session.synchronize();
    return (performance.now() - start) / runs / 1e3;
  };
  await timed(1);
  let seconds = await timed(2);
  for (let spent = 0; spent < timing.warm_up; spent += 2 * seconds) seconds = await timed(2);
  const runs = Math.max(2, Math.min(200, Math.floor(timing.burst / seconds)));
  const samples = [];
  for (let i = 0; i < timing.bursts; i++) samples.push(await timed(runs));
  return samples.sort((a, b) => a - b)[timing.bursts >> 1];
}

let device;
const seconds = [];
for (const job of jobs) {
  const { InferenceSession, Tensor, requestDevice } = await import(pathToFileURL(`${job.artifact}/index.js`));
  device ??= await requestDevice({ gpu });
  const session = await InferenceSession.create(null, { device });
  const [feeds, tensors] = [{}, {}];
  for (const [name, { type, dims, file }] of Object.entries(job.inputs)) {
    tensors[file] ??= new Tensor(type, new ARRAYS[type](new Uint8Array(readFileSync(file)).buffer), dims);
    feeds[name] = name === "total_sequence_length" ? tensors[file] : await session.toDevice(tensors[file]);
  }
  const { checked } = await session.run(feeds, ["checked"], { inplace: true });
  writeFileSync(job.output, checked.data);
  seconds.push(await secondsPerRun(session, feeds));
  await session.release();
}
const { device: name, description } = device.adapterInfo;
console.log(JSON.stringify({ name: `${name}, ${description}`, seconds }));
device.destroy();
process.exit();
