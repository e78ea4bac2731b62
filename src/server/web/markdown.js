// The Markdown that models write, as nodes. Any text is valid, also one that breaks off in mid-stream.

import { copyButton, element } from "./dom.js";

const MAX_DEPTH = 12; // of quotes and lists

const FENCE = /^( *)(`{3,}|~{3,}) *([^\s`]*)[^`]*$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/;
const RULE = /^ {0,3}([-*_])( *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const TABLE_RULE = /^(?=.*\|)(?=.*-)[ |:-]+$/;

// An image becomes a link, because loading it would tell its server about the conversation.
const INLINES = [
  [/\\([!-/:-@[-`{-~])/y, (character) => character],
  [/(`+)(?!`)(.*?[^`])\1(?!`)/sy, (_, code) => element("code", {}, code)],
  [/!?\[([^[\]]+)\]\((https?:\/\/(?:[^\s()]|\([^\s()]*\))+)\)/y, (label, address) => link(address, inline(label))],
  [/(https?:\/\/[^\s<>()]*[^\s<>().,;:!?'"*])/y, (address) => link(address, [address])],
  [/\*\*(?!\s)(.*?\S)\*\*(?!\*)/sy, (text) => element("strong", {}, ...inline(text))],
  [/(?<!\w)\*(?![\s*])(.*?[^\s*])\*(?![*\w])/sy, (text) => element("em", {}, ...inline(text))],
  [/(?<!\w)_(?![\s_])(.*?[^\s_])_(?!\w)/sy, (text) => element("em", {}, ...inline(text))],
  [/~~(?!\s)(.*?\S)~~/sy, (text) => element("del", {}, ...inline(text))],
  [/(.(?:(?!http)[^\\`![*_~])*)/sy, (plain) => plain],
];

function link(href, children) {
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

function inline(text) {
  const nodes = [];
  for (let at = 0; at < text.length; ) {
    for (const [pattern, build] of INLINES) {
      pattern.lastIndex = at;
      const match = pattern.exec(text);
      if (!match) continue;
      nodes.push(build(...match.slice(1)));
      at += match[0].length;
      break;
    }
  }
  return nodes;
}

const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, spaces) => line.slice(Math.min(spaces, indentOf(line)));

// The first line from `start` on that does not belong.
function endOf(lines, start, belongs) {
  let end = start;
  while (end < lines.length && belongs(lines[end], end)) end++;
  return end;
}

// Each reader returns nothing, or where the block at line `start` ends and how to build its node.

function readCode(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closing = new RegExp(`^ {0,${indent.length + 3}}${fence}+\\s*$`);
  const end = endOf(lines, start + 1, (line) => !closing.test(line));
  const build = () => {
    const code = lines.slice(start + 1, end).map((line) => outdent(line, indent.length)).join("\n");
    const header = element("header", {}, element("span", {}, language), copyButton(() => code));
    return element("div", { className: "code" }, header, element("pre", {}, element("code", {}, code)));
  };
  return { end: end + 1, build };
}

function readHeading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]) ?? [];
  return marks && { end: start + 1, build: () => element(`h${marks.length}`, {}, ...inline(text)) };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) && { end: start + 1, build: () => element("hr") };
}

function readQuote(lines, start, depth) {
  if (depth === MAX_DEPTH || !QUOTE.test(lines[start])) return null;
  const end = endOf(lines, start, (line) => QUOTE.test(line));
  const inner = lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { end, build: () => container("blockquote", inner, depth) };
}

function readList(lines, start, depth) {
  const [marker, indent, number] = ITEM.exec(lines[start]) ?? [];
  if (depth === MAX_DEPTH || !marker) return null;
  const items = [];
  let end = start;
  for (let item; (item = ITEM.exec(lines[end] ?? "")) && !item[2] === !number; ) {
    const first = end;
    const width = item[0].length;
    end = endOf(lines, first + 1, (line) => !line.trim() || indentOf(line) > indent.length + 1);
    items.push([lines[first].slice(width), ...lines.slice(first + 1, end).map((line) => outdent(line, width))]);
  }
  const children = () => items.map((item) => container("li", item, depth));
  const build = () => (number ? element("ol", { start: number }, ...children()) : element("ul", {}, ...children()));
  return { end, build };
}

function tableRow(line, tag) {
  const cells = line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);
  return element("tr", {}, ...cells.map((cell) => element(tag, {}, ...inline(cell.trim().replaceAll("\\|", "|")))));
}

function readTable(lines, start) {
  if (!lines[start].includes("|") || !TABLE_RULE.test(lines[start + 1] ?? "")) return null;
  const end = endOf(lines, start + 2, (line) => line.includes("|"));
  const rows = () => [tableRow(lines[start], "th"), ...lines.slice(start + 2, end).map((line) => tableRow(line, "td"))];
  return { end, build: () => element("div", { className: "table" }, element("table", {}, ...rows())) };
}

function readMarked(lines, start, depth) {
  for (const read of [readCode, readHeading, readRule, readQuote, readList, readTable]) {
    const block = read(lines, start, depth);
    if (block) return block;
  }
  return null;
}

function readParagraph(lines, start, depth) {
  const end = endOf(lines, start + 1, (line, at) => line.trim() && !readMarked(lines, at, depth));
  return { end, build: () => element("p", {}, ...inline(lines.slice(start, end).join("\n"))) };
}

function readBlocks(lines, depth) {
  const blocks = [];
  for (let start = 0; (start = endOf(lines, start, (line) => !line.trim())) < lines.length; ) {
    const { end, build } = readMarked(lines, start, depth) ?? readParagraph(lines, start, depth);
    blocks.push({ source: lines.slice(start, end).join("\n"), build });
    start = end;
  }
  return blocks;
}

function container(tag, lines, depth) {
  return element(tag, {}, ...readBlocks(lines, depth + 1).map((block) => block.build()));
}

const sources = new WeakMap();

// Blocks that have not changed keep their nodes, and with them the reader's selection.
export function renderMarkdown(parent, text) {
  const blocks = readBlocks(text.split(/\r?\n/), 0);
  const kept = endOf(blocks, 0, (block, at) => sources.get(parent.children[at]) === block.source);
  while (parent.children.length > kept) parent.lastChild.remove();
  for (const block of blocks.slice(kept)) sources.set(parent.appendChild(block.build()), block.source);
}
