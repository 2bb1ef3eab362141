// Errors and their messages.

export class GqaError extends Error {
  name = "GqaError";
}

/** @returns {never} */
export function fail(message, cause) {
  throw new GqaError(message, cause && { cause });
}

export const quoted = (name) => JSON.stringify(name);
export const filled = (message, values) => message.replaceAll("{}", () => values.shift() ?? "{}");
