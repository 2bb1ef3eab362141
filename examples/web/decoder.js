// Runs a language model on one sequence of tokens, with its cache on the GPU.

const CHUNK = 256; // tokens of a prompt in one call
const TOKEN_INPUTS = ["input_ids", "attention_mask", "position_ids"];

export class Decoder {
  #Tensor;
  #session;
  #inplace;
  #pasts = {};
  #cached = [];

  /** A cache that keeps only a window of tokens must have at least `window` rows. */
  static async create({ Tensor }, session, capacity, window = 0) {
    const decoder = new Decoder();
    [decoder.#Tensor, decoder.#session] = [Tensor, session];
    const inplace = (decoder.#inplace = session.supports.inplace && session.caches.size > 0);
    const { inputNames, outputNames } = session;
    if (!inputNames.includes("input_ids") || !outputNames.includes("logits")) {
      throw new Error(
        "This is no language model: it needs an input “input_ids” and an output “logits”.",
      );
    }
    decoder.capacity = capacity;
    for (const { name, type, shape } of session.inputMetadata) {
      if (TOKEN_INPUTS.includes(name)) continue;
      if (!name.startsWith("past_key_values"))
        throw new Error(`This page has no values for “${name}”.`);
      const [, heads, fixedRows, width] = shape;
      let rows = inplace ? Math.max(capacity, window) : 0;
      if (Number.isInteger(fixedRows)) {
        rows = fixedRows;
        if (!window) decoder.capacity = Math.min(decoder.capacity, rows);
      }
      decoder.#pasts[name] = await session.newCache(type, [1, heads, rows, width]);
    }
    return decoder;
  }

  /** The likeliest token after `tokens`. Only what the cache lacks is computed. */
  async next(tokens, signal) {
    const cached = this.#cached;
    const fresh = tokens.length - cached.length;
    // A graph that grows its cache may take only one token after a past.
    const continues =
      (this.#inplace ? fresh > 0 : fresh === 1 && Object.keys(this.#pasts).length) &&
      cached.every((token, i) => token === tokens[i]);
    this.#cached = []; // a run that fails leaves the cache in no known state
    let [start, logits] = [continues ? cached.length : 0];
    while (start < tokens.length && !signal?.aborted) {
      const end = this.#inplace ? Math.min(start + CHUNK, tokens.length) : tokens.length;
      logits = await this.#run(tokens, start, end);
      start = end;
    }
    this.#cached = tokens.slice(0, start);
    return logits && likeliest(logits);
  }

  async #run(tokens, start, end) {
    const [session, inplace] = [this.#session, this.#inplace];
    const rows = {
      input_ids: tokens.slice(start, end),
      attention_mask: Array(end).fill(1),
      position_ids: Array.from({ length: end - start }, (_, i) => start + i),
    };
    const feeds = { ...this.#pasts };
    for (const { name, type } of session.inputMetadata) {
      if (TOKEN_INPUTS.includes(name)) {
        feeds[name] = new this.#Tensor(type, rows[name], [1, rows[name].length]);
      } else if (!inplace && start === 0) {
        feeds[name] = new this.#Tensor(type, [], feeds[name].dims.with(2, 0));
      }
    }
    const { lastToken } = session.supports;
    if (inplace) return (await session.run(feeds, ["logits"], { inplace, lastToken })).logits;

    const onGpu = session.outputNames.filter((name) => name.startsWith("present"));
    const preferredOutputLocation = Object.fromEntries(onGpu.map((name) => [name, "gpu-buffer"]));
    const outputs = await session.run(feeds, { lastToken, preferredOutputLocation });
    for (const [name, past] of Object.entries(this.#pasts)) {
      past.dispose();
      this.#pasts[name] = outputs[name.replace("past_key_values", "present")];
    }
    return outputs.logits;
  }
}

function likeliest({ data, dims }) {
  const row = data.subarray(-dims.at(-1));
  // The bits of a float16 are a sign and a magnitude.
  const score = row instanceof Uint16Array ? (x) => (x & 0x8000 ? 0x8000 - x : x) : (x) => x;
  return row.reduce((best, x, i) => (score(x) > score(row[best]) ? i : best), 0);
}
