// Runs the job on standard input through Dawn, and prints its result.
import { readFileSync } from "node:fs";
import { create } from "webgpu";
import { execute } from "./helpers.js";

console.log(JSON.stringify(await execute(JSON.parse(readFileSync(0, "utf8")), create([]))));
