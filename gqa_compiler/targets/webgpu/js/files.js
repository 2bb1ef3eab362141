// Reads the files of an artifact, and checks them against its manifest.

import { fail, quoted } from "./errors.js";

const FORMAT_VERSION = 2;
// A digest needs the whole file in memory. Only the weights of format 1 are larger.
const MOST_CHECKED_BYTES = 64 << 20;

/** @returns {(name: string, signal?: AbortSignal) => any} */
function fileSource(folder) {
  if (typeof folder === "function") return (name) => folder(name);
  // An import of Node's modules would stop a bundler.
  const node = (name) => /** @type {any} */ (globalThis).process?.getBuiltinModule?.(name);
  const page = globalThis.document?.baseURI ?? globalThis.location?.href;
  const isPath = typeof folder === "string" && !page && !/^\w+:\/\//.test(folder);
  return async (name, signal) => {
    const base = isPath
      ? node("url").pathToFileURL(folder)
      : new URL(folder ?? import.meta.url, page);
    if (folder != null) base.pathname = base.pathname.replace(/\/?$/, "/");
    const url = new URL(encodeURIComponent(name), base);
    // Revalidated, or files of an earlier build would mix with this one's.
    if (url.protocol !== "file:" || !node("fs")) return fetch(url, { cache: "no-cache", signal });
    return (await node("fs").promises.open(url)).createReadStream({ highWaterMark: 1 << 20 });
  };
}

export class Files {
  /** @type {any} */
  manifest;
  #source;

  constructor(folder) {
    this.#source = fileSource(folder);
    this.place =
      typeof folder === "function" ? "the given source" : (folder ?? "this module's folder");
  }

  async *#chunks(name, signal) {
    let reader;
    try {
      const content = (await this.#source(name, signal)) ?? fail("there is no such file");
      const response = content instanceof Response ? content : new Response(content);
      reader = response.body?.getReader();
      if (!response.ok) fail(`the server answered ${response.status}`);
      let start = "";
      for (let part; reader && !(part = await reader.read()).done;) {
        signal?.throwIfAborted();
        start ||= new TextDecoder().decode(part.value.subarray(0, 64));
        if (/^\s*<(!doctype|html)/i.test(start)) fail("the server sent an HTML page in its place");
        if (start.startsWith("version https://git-lfs")) fail("it is a Git LFS pointer");
        yield part.value;
      }
    } catch (/** @type {any} */ error) {
      signal?.throwIfAborted();
      fail(`Cannot read ${name} from ${this.place}: ${error.message}.`, error);
    } finally {
      reader?.cancel().catch(() => {}); // a stream that has failed rejects again
    }
  }

  async #whole(chunks) {
    const parts = [];
    for await (const chunk of chunks) parts.push(chunk);
    return new Blob(parts);
  }

  async readManifest(signal) {
    const text = await (await this.#whole(this.#chunks("manifest.json", signal))).text();
    try {
      this.manifest = JSON.parse(text);
    } catch (error) {
      fail(`The manifest.json in ${this.place} is damaged: it is not JSON.`, error);
    }
    const { producer, format_version: version, requires, target } = this.manifest ?? {};
    if (producer !== "gqa_compiler") fail(`${this.place} is not a compiled artifact.`);
    if (version === 1) this.manifest.weights = ["weights.bin"];
    else if (version !== FORMAT_VERSION) {
      fail(`The artifact has format version ${version}. Use the index.js that came with it.`);
    }
    if (requires?.length) {
      fail(`The artifact requires ${quoted(requires[0])}. Use the index.js that came with it.`);
    }
    if (target !== "webgpu") {
      fail(`The artifact is for the target ${quoted(target)}. Compile with --target webgpu.`);
    }
  }

  /** Fails, at the latest after the last chunk, unless the file is the manifest's. */
  async *chunks(name, signal) {
    const { size, sha256 } = this.manifest.files[name];
    const whole = size <= MOST_CHECKED_BYTES ? new Uint8Array(size) : null;
    let count = 0;
    for await (const chunk of this.#chunks(name, signal)) {
      if ((count += chunk.length) > size) this.#damaged(name, `it has more than ${size} bytes`);
      whole?.set(chunk, count - chunk.length);
      yield chunk;
    }
    if (count < size) this.#damaged(name, `it has ${count} bytes, not ${size}`);
    if (!whole) return;
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", whole));
    if (Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("") !== sha256) {
      this.#damaged(name, "its checksum differs from the manifest's");
    }
  }

  async text(name, signal) {
    return (await this.#whole(this.chunks(name, signal))).text();
  }

  /** The shards, end to end. */
  async *weights(signal) {
    for (const name of this.manifest.weights) yield* this.chunks(name, signal);
  }

  #damaged(name, how) {
    const causes =
      "Was it cut short, minified, given other line endings or taken from another build?";
    fail(`${name} in ${this.place} is damaged: ${how}. ${causes}`);
  }
}
