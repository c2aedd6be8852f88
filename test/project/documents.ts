import { readdirSync, readFileSync } from "node:fs";
import { join, relative } from "node:path";
import { repositoryRoot } from "../support/index.js";

const SKIPPED = /^(node_modules|dist|fixtures|tierline-data|\..*)$/;

function* markdownFiles(directory) {
  for (const entry of readdirSync(directory, { withFileTypes: true })) {
    const path = join(directory, entry.name);
    if (entry.isDirectory() && !SKIPPED.test(entry.name)) yield* markdownFiles(path);
    else if (entry.name.endsWith(".md")) yield path;
  }
}

const FENCE = /^( *)(`{3,})([^\s`]*)[^\n]*\n([\s\S]*?)^ *\2 *$/gm;

/** What a reader does with a fence, from the words or the comment just before it. */
function stepOf(lead) {
  const [, name] = /\bas\s`([\w./-]+)`:\s*$/.exec(lead) ?? [];
  if (name) return { kind: "file", name };
  const [, comment] = /<!-- ((?:tested|printed).*) -->\s*$/.exec(lead) ?? [];
  if (comment === undefined) return undefined;
  if (comment === "tested") return { kind: "command" };
  if (comment === "printed in the background") return { kind: "printed" };
  const [, until] = /^tested in the background, until (.+)/.exec(comment) ?? [];
  if (until) return { kind: "background", until };
  throw new Error(`No step is marked "${comment}".`);
}

/** `prose` is the text without its fences. A fence's `lead` is the text between it and the one before. */
export function parseMarkdown(text) {
  let end = 0;
  const fences = [...text.matchAll(FENCE)].map((match) => {
    const [whole, indent, , language, body] = match;
    const lead = text.slice(end, match.index);
    end = match.index + whole.length;
    const line = text.slice(0, match.index).split("\n").length;
    const code = body.replace(new RegExp(`^${indent}`, "gm"), "");
    return { language, lead, line, code, step: stepOf(lead) };
  });
  return { fences, prose: text.replace(FENCE, "") };
}

export const documents = [...markdownFiles(repositoryRoot)].map((path) => ({
  path,
  name: relative(repositoryRoot, path),
  ...parseMarkdown(readFileSync(path, "utf8")),
}));

export const guides = documents.filter(({ name }) => name === "README.md" || name.startsWith("docs/guides/"));
