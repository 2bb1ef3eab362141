// Turns a conversation into tokens, and tokens into text.

import { Template } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";

export class TextCodec {
  #tokenizer;
  #withoutControls;
  #controls;
  #template;
  #named;

  constructor(json, config, source = config.chat_template) {
    if (json.version !== "1.0") {
      throw new Error(`tokenizer.json has format ${json.version}, but this page reads only 1.0.`);
    }
    this.#tokenizer = new Tokenizer(json, config);
    this.#withoutControls = () => new Tokenizer({ ...json, added_tokens: [] }, config);
    this.#controls = json.added_tokens.filter((t) => t.special).map((t) => t.content);
    if (Array.isArray(source)) source = source.find(({ name }) => name === "default")?.template;
    this.#template = source && new Template(source.replaceAll("\r\n", "\n"));
    const named = Object.entries(config).filter(([key, token]) => key.endsWith("_token") && token);
    this.#named = Object.fromEntries(named.map(([key, token]) => [key, token.content ?? token]));
    this.endToken = this.#tokenizer.token_to_id(this.#named.eos_token);
  }

  /** Only the template writes control tokens. Without a template, the model continues the text. */
  encode(messages) {
    if (!this.#template)
      return this.#tokenizer.encode(messages.map((m) => m.content).join(" ")).ids;
    const fence = crypto.randomUUID();
    const fenced = (text, control) => text.split(control).join(fence + control + fence);
    const pieces = this.#template
      .render({
        ...this.#named,
        messages: messages.map((m) => ({
          ...m,
          content: this.#controls.reduce(fenced, m.content),
        })),
        add_generation_prompt: true,
      })
      .split(fence);
    const literal = pieces.length > 1 && this.#withoutControls();
    return pieces.flatMap(
      (piece, i) =>
        (i % 2 ? literal : this.#tokenizer).encode(piece, { add_special_tokens: false }).ids,
    );
  }

  /** Without a last character whose bytes have not all come. */
  decode(tokens) {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    return this.#tokenizer.decode(tokens, options).replace(/\uFFFD+$/, "");
  }
}
