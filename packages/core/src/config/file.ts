import { createReadStream } from "node:fs";
import { extname } from "node:path";
import { buffer } from "node:stream/consumers";
import { hasCode, messageOf, TierlineError } from "../base/errors.js";
import { sameName } from "../loader/names.js";
import { isOptions, leavesOf } from "../loader/option-tree.js";

const MAX_FILE_BYTES = 1024 * 1024;
/** A template that left one of these empty would leave the data less safe. */
export const NEVER_EMPTY = [
  "storageImplementation",
  "durability",
  "encryption",
  "encryption.keys",
  "server.access",
  "server.jwt",
  "server.jwt.secret",
  "server.jwt.jwksUrl",
];

export interface ConfigFile {
  isProperties: boolean;
  entries: [path: string[], value: unknown][];
}

/** Never quotes the file, which may hold secrets. */
function unreadable(file: string, problem: string): TierlineError {
  return new TierlineError("INVALID_CONFIG", `The configuration file "${file}" ${problem}.`);
}

/** A `.properties` file by that ending; anything else is JSON or YAML. */
export async function readConfigFile(file: string): Promise<ConfigFile> {
  const bytes = await buffer(createReadStream(file, { end: MAX_FILE_BYTES })).catch((error: unknown) => {
    throw unreadable(
      file,
      `${hasCode(error, "ENOENT") ? "does not exist" : `cannot be read (${messageOf(error)})`}. Check the path`,
    );
  });
  if (bytes.length > MAX_FILE_BYTES)
    throw unreadable(file, "is larger than 1 MiB. Check that it is the right file");
  const text = decodeText(bytes);
  // Most likely a failed export. The defaults would put the data somewhere else.
  if (text.trim() === "") throw unreadable(file, "is empty. Put options in it, or leave it out");
  if (extname(file).toLowerCase() === ".properties")
    return { isProperties: true, entries: withoutEmpty(file, parseProperties(text)) };
  const document = await parseYaml(file, /^\s*(\{|\/[/*])/.test(text) ? withoutJsonComments(text) : text);
  if (!isOptions(document))
    throw unreadable(file, 'does not hold options. Write them as "key: value" lines, or as a JSON object');
  return { isProperties: false, entries: withoutEmpty(file, leavesOf(document)) };
}

/** A key without a value counts as unset. */
function withoutEmpty(file: string, entries: ConfigFile["entries"]): ConfigFile["entries"] {
  return entries.filter(([path, value]) => {
    if (value !== null) return true;
    const key = sameName(path.join("."), NEVER_EMPTY);
    if (key) throw unreadable(file, `gives ${key} no value. Give it one, or remove the key`);
    return false;
  });
}

/** Text as editors and shells save it, with LF for every line ending. */
export function decodeText(bytes: Buffer): string {
  return decode(bytes).replace(/\r\n?/g, "\n");
}

function decode(bytes: Buffer): string {
  const isLittleEndian = (bytes[0] === 0xff && bytes[1] === 0xfe) || bytes[1] === 0;
  const isBigEndian = (bytes[0] === 0xfe && bytes[1] === 0xff) || bytes[0] === 0;
  try {
    return new TextDecoder(isBigEndian ? "utf-16be" : isLittleEndian ? "utf-16le" : "utf-8", {
      fatal: true,
    }).decode(bytes);
  } catch {
    return new TextDecoder("windows-1252").decode(bytes);
  }
}

/** Blanks them, so that lines keep their numbers. */
function withoutJsonComments(text: string): string {
  return text.replace(
    /"(?:[^"\\\n]|\\.)*"|'[^'\n]*'|(?<![:/\w])(\/\/.*|\/\*[\s\S]*?\*\/)|(\t)/g,
    (match, comment, tab) => ((comment ?? tab) ? match.replace(/[^\n]/g, " ") : match),
  );
}

async function parseYaml(file: string, text: string): Promise<unknown> {
  const { LineCounter, parseDocument, visit } = await import("yaml");
  const lineCounter = new LineCounter();
  const document = parseDocument(text, { lineCounter, prettyErrors: false, merge: true, logLevel: "error" });
  const [fault] = [...document.errors, ...document.warnings];
  if (fault) {
    const { line, col } = lineCounter.linePos(fault.pos[0]);
    const kind = faultOf(fault.code, text.split("\n")[line - 1] ?? "");
    throw unreadable(
      file,
      `is not valid JSON or YAML at line ${line}, column ${col} (${kind}). Correct that line`,
    );
  }
  visit(document, {
    // `007`, `1e3` and `True` may be names or keys, so what would not print as it was written stays text.
    Scalar(_, node) {
      const { value, source } = node;
      if ((typeof value === "number" || typeof value === "boolean") && String(value) !== source)
        node.value = source;
    },
  });
  try {
    const value: unknown = document.toJS() ?? {};
    JSON.stringify(value);
    return value;
  } catch {
    throw unreadable(
      file,
      'has an alias that is undefined, circular or used too often. Put a value that starts with "*" in quotes',
    );
  }
}

function faultOf(code: string, line: string): string {
  if (line.startsWith("```")) return "a Markdown code fence";
  if (line.includes("\u00a0")) return "a no-break space";
  if (code === "MULTILINE_IMPLICIT_KEY") return 'a key needs ": " after it';
  return code.toLowerCase().replaceAll("_", " ");
}

const ESCAPES: Record<string, string> = { t: "\t", n: "\n", r: "\r", f: "\f" };

function unescape(text: string): string {
  return text.replace(/\\(u[0-9a-fA-F]{4}|.)/g, (_, escaped: string) =>
    escaped.length > 1
      ? String.fromCharCode(Number.parseInt(escaped.slice(1), 16))
      : (ESCAPES[escaped] ?? escaped),
  );
}

/** As java.util.Properties reads them, but without spaces at the ends of values. An empty value is `null`. */
function parseProperties(text: string): ConfigFile["entries"] {
  const entries: ConfigFile["entries"] = [];
  let logical = "";
  for (const line of `${text}\n`.split("\n").map((line) => line.trim())) {
    if (logical === "" && /^[#!]/.test(line)) continue;
    const continues = line.replaceAll("\\\\", "").endsWith("\\");
    logical += continues ? line.slice(0, -1) : line;
    if (continues) continue;
    const [, key, value] = /^((?:\\.|[^\\\s=:])+)\s*[=:]?\s*(.*)$/.exec(logical) ?? [];
    if (key)
      entries.push([unescape(key).split("."), value ? unescape(value.replace(/^"(.*)"$/, "$1")) : null]);
    logical = "";
  }
  return entries;
}
