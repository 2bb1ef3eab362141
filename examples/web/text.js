// Turns a conversation into tokens, and tokens into text.

import { Template, tokenize } from "@huggingface/jinja";
import { Tokenizer } from "@huggingface/tokenizers";
import { ControlTokens } from "./control_tokens.js";

const asToken = (value) => (typeof value === "string" ? { content: value, special: true } : value);

/** The tokens that a settings file gives a name, such as `eos_token`. */
function namedTokens(settings) {
  const extra = settings.extra_special_tokens;
  return [
    ...Object.entries(settings).filter(([key]) => key.endsWith("_token")),
    ...Object.entries(Array.isArray(extra) ? {} : (extra ?? {})),
  ].flatMap(([key, value]) => (asToken(value)?.content ? [[key, asToken(value)]] : []));
}

function extraTokens({ extra_special_tokens: newer, additional_special_tokens: older }) {
  return ([newer, older].find((list) => list?.length) ?? []).map(asToken);
}

/** Those of tokenizer.json, and those that transformers adds from the settings. */
function addedTokens({ added_tokens: own, model }, listed, named, extra) {
  const entries = Array.isArray(model.vocab)
    ? model.vocab.map(([piece], id) => [piece, id])
    : Object.entries(model.vocab);
  const ids = new Map([...entries, ...own.map((token) => [token.content, token.id])]);
  const added = new Map(own.map((token) => [token.content, token]));
  const add = (token) => {
    if (!ids.has(token.content)) ids.set(token.content, ids.size);
    added.set(token.content, { ...token, id: ids.get(token.content) });
  };
  listed.forEach(add);
  for (const token of [...named, ...extra.filter(({ content }) => !added.has(content))]) {
    add({ ...(added.get(token.content) ?? token), special: true });
  }
  return [...added.values()];
}

export class TextCodec {
  #tokenizer;
  #plain;
  #controls;
  #template;
  #named;

  /** Takes tokenizer.json, tokenizer_config.json, special_tokens_map.json and the template. */
  constructor(json, config, older, source = config.chat_template) {
    if (json.version !== "1.0") {
      throw new Error(`tokenizer.json has format ${json.version}, but this page reads only 1.0.`);
    }
    const settings = config.added_tokens_decoder ? [config] : [config, older];
    const named = new Map(settings.flatMap(namedTokens));
    const listed = Object.values(config.added_tokens_decoder ?? {});
    const added = addedTokens(json, listed, [...named.values()], settings.flatMap(extraTokens));
    this.#named = Object.fromEntries([...named].map(([key, token]) => [key, token.content]));
    this.#tokenizer = new Tokenizer({ ...json, added_tokens: added }, config);
    let plain;
    this.#plain = () => (plain ??= new Tokenizer({ ...json, added_tokens: [] }, config));
    const end = this.#named.eos_token ?? asToken(older.eos_token)?.content;
    this.endToken = this.#tokenizer.token_to_id(end);

    if (Array.isArray(source)) source = source.find(({ name }) => name === "default")?.template;
    if (!source) return;
    source = source.replaceAll("\r\n", "\n");
    this.#template = new Template(source);
    const literals = tokenize(source)
      .filter(({ type }) => type === "Text" || type === "StringLiteral")
      .map(({ value }) => value);
    const written = literals.join("\0");
    const hasRole = (text) =>
      config.chat_control_tokens?.includes(text) ?? (text.trim() && written.includes(text));
    const controls = added.filter((t) => t.special || hasRole(t.content)).map((t) => t.content);
    this.#controls = new ControlTokens(controls, [...literals, ...Object.values(this.#named)]);
  }

  /** Only the template writes control tokens. Without a template, the model continues the text. */
  encode(messages) {
    if (!this.#template)
      return this.#tokenizer.encode(messages.map((m) => m.content).join(" ")).ids;
    const render = (messages) =>
      this.#template.render({ ...this.#named, messages, add_generation_prompt: true });
    const encode = (tokenizer, text) => tokenizer.encode(text, { add_special_tokens: false }).ids;
    const newline = encode(this.#tokenizer, "\n");
    return [...this.#controls.pieces(render, messages)].flatMap(([piece, isText], i) => {
      const tokenizer = isText ? this.#plain() : this.#tokenizer;
      // After a newline, so that SentencePiece does not add the space that starts a text.
      let ids = i > 0 && encode(tokenizer, `\n${piece}`);
      const continues = ids && newline.every((id, k) => id === ids[k]);
      ids = continues ? ids.slice(newline.length) : encode(tokenizer, piece);
      if (isText && ids.includes(this.#tokenizer.token_to_id(piece))) {
        throw new Error(`The tokenizer can encode ${piece} only as a control token.`);
      }
      return ids;
    });
  }

  /** Without a last character whose bytes have not all come. */
  decode(tokens) {
    const options = { skip_special_tokens: true, clean_up_tokenization_spaces: false };
    return this.#tokenizer.decode(tokens, options).replace(/\uFFFD+$/, "");
  }
}
