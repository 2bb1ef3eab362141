// A conversation with a compiled language model. Each token is the likeliest one.

import { Decoder } from "./decoder.js";
import { TextCodec } from "./text.js";

const MOST_TOKENS = 2048; // the cache is allocated for this many

export class Chat {
  #decoder;
  #codec;
  #endTokens;
  #messages = [];
  /** How many tokens the conversation has. */
  used = 0;

  /** `runtime` is the artifact's index.js. */
  static async load(runtime, folder, onProgress) {
    const text = async (name) => {
      const response = await fetch(new URL(name, folder), { cache: "no-cache" });
      if (!response.ok)
        throw new Error(`Cannot read ${name}: the server answered ${response.status}.`);
      return response.text();
    };
    const json = async (name) => {
      const content = await text(name);
      try {
        return JSON.parse(content);
      } catch {
        throw new Error(`${name} is damaged: it is not JSON.`);
      }
    };
    const { files, attention, rotary_switch, rotary_limit } = await json("manifest.json");
    if (!files["tokenizer.json"]) {
      throw new Error(
        "The model has no tokenizer.json. Put one beside the ONNX file and compile again.",
      );
    }
    const settings = [
      "tokenizer",
      "tokenizer_config",
      "special_tokens_map",
      "genai_config",
      "generation_config",
    ];
    const [tokenizer, config, special, genai, generation] = await Promise.all(
      settings.map((name) => (files[`${name}.json`] ? json(`${name}.json`) : {})),
    );
    const template = files["chat_template.jinja"] && (await text("chat_template.jinja"));
    const session = await runtime.InferenceSession.create(folder, { onProgress });

    const chat = new Chat();
    const stated = genai.model?.context_length ?? config.model_max_length ?? MOST_TOKENS;
    const context = Math.min(stated, rotary_switch ?? rotary_limit ?? Infinity);
    const window = Math.max(
      0,
      ...attention.map(({ spec }) => (spec.window_cache ? spec.window : 0)),
    );
    chat.#decoder = await Decoder.create(runtime, session, Math.min(context, MOST_TOKENS), window);
    chat.#codec = new TextCodec(tokenizer, config, special, template);
    chat.#endTokens = [
      chat.#codec.endToken,
      genai.model?.eos_token_id,
      generation.eos_token_id,
    ].flat();
    return Object.assign(chat, { device: session.device, capacity: chat.#decoder.capacity });
  }

  /** Yields the reply so far, after each token. */
  async *reply(prompt, signal) {
    const messages = [...this.#messages, { role: "user", content: prompt }];
    const tokens = this.#codec.encode(messages);
    const [start, answer] = [tokens.length, { role: "assistant", content: "" }];
    if (start >= this.capacity) {
      const advice = this.#messages.length ? " or start a new chat" : "";
      throw new Error(
        `The context is full: ${start} tokens leave no room within ${this.capacity}. ` +
          `Shorten the prompt${advice}.`,
      );
    }
    while (tokens.length < this.capacity) {
      const token = await this.#decoder.next(tokens, signal);
      if (signal.aborted || this.#endTokens.includes(token)) return;
      this.used = tokens.push(token);
      answer.content = this.#codec.decode(tokens.slice(start));
      this.#messages = [...messages, answer];
      yield answer.content;
    }
    throw new Error(`The context is full: it holds ${this.capacity} tokens. Start a new chat.`);
  }

  clear() {
    [this.#messages, this.used] = [[], 0];
  }
}
