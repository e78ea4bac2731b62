// The conversation. A message is {role, content}; a reply also has its reasoning, and a note on how it went.

import { streamChat } from "./api.js";
import { byId, copyButton, element } from "./dom.js";
import * as format from "./format.js";
import { renderMarkdown } from "./markdown.js";
import { requestFields } from "./settings.js";
import { storedChat } from "./storage.js";

const draft = byId("draft");
const scroller = byId("scroller");
const list = byId("messages");

const messages = [];
let writing = null; // {controller, ended} of the reply under way

// Keeps the end in view, unless the reader has scrolled away from it.
function following(change) {
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  change();
  if (atEnd) scroller.scrollTop = scroller.scrollHeight;
}

function replyNode() {
  const retry = element("button", { className: "retry", onclick: answerAgain }, "Retry");
  return element("article", { className: "assistant" },
    element("details", {}, element("summary"), element("div", { className: "reasoning" })),
    element("div", { className: "answer" }),
    element("footer", {}, element("span"), retry));
}

function showReply(node, reply) {
  const busy = reply.note === undefined;
  node.setAttribute("aria-busy", busy);
  node.querySelector("details").hidden = !reply.reasoning;
  node.querySelector("summary").textContent = busy && !reply.content ? "Thinking…" : "Reasoning";
  node.querySelector(".reasoning").textContent = reply.reasoning.trim();
  node.querySelector("footer span").textContent = reply.note;
  renderMarkdown(node.querySelector(".answer"), reply.content);
}

function add(message) {
  messages.push(message);
  if (message.role === "user") return list.appendChild(element("article", { className: "user" }, message.content));
  const node = list.appendChild(replyNode());
  node.querySelector(".retry").before(copyButton(() => message.content));
  showReply(node, message);
  return node;
}

function removeLast() {
  list.lastChild.remove();
  return messages.pop();
}

function setDraft(text) {
  draft.value = text;
  fitDraft();
}

function fitDraft() {
  following(() => {
    draft.style.height = "auto";
    draft.style.height = `${draft.scrollHeight}px`;
  });
}

function showProblem(text) {
  following(() => Object.assign(byId("problem"), { textContent: text, hidden: !text }));
}

function describe(finish, timings) {
  const parts = [`${format.count(timings.predicted_n)} tokens`];
  if (timings.predicted_per_second) parts.push(`${format.speed(timings.predicted_per_second)} tok/s`);
  if (timings.cache_n) parts.push(`${format.count(timings.cache_n)} cached`);
  if (finish === "length") parts.push("cut short by the limit on tokens");
  return parts.join(" · ");
}

// Fills in the reply as it comes, and returns its note.
async function receive(history, reply, redraw, signal) {
  let finish, timings;
  try {
    for await (const chunk of streamChat(requestFields(history), signal)) {
      const [choice] = chunk.choices;
      reply.reasoning += choice?.delta.reasoning_content ?? "";
      reply.content += choice?.delta.content ?? "";
      finish ??= choice?.finish_reason;
      timings ??= chunk.timings;
      redraw();
    }
    return describe(finish, timings);
  } catch (error) {
    if (!signal.aborted) showProblem(error.message);
    return signal.aborted ? "Stopped" : "Interrupted";
  }
}

async function writeReply(signal, replaced) {
  const history = messages.map(({ role, content, reasoning }) => ({ role, content, reasoning_content: reasoning }));
  const reply = { role: "assistant", content: "", reasoning: "" };
  const node = add(reply);
  scroller.scrollTop = scroller.scrollHeight;
  const show = () => following(() => showReply(node, reply));
  let frame = 0;
  const redraw = () => {
    cancelAnimationFrame(frame);
    frame = requestAnimationFrame(show);
  };
  reply.note = await receive(history, reply, redraw, signal);
  show();
  if (reply.content || reply.reasoning) return;
  // Nothing came, so all is put back as it was.
  if (!signal.aborted && byId("problem").hidden) showProblem("The model's reply was empty.");
  removeLast();
  if (replaced) add(replaced);
  else setDraft([removeLast().content, draft.value].filter(Boolean).join("\n\n"));
}

function setWriting(value) {
  writing = value;
  byId("send").hidden = Boolean(writing);
  byId("stop").hidden = !writing;
}

function answer(replaced) {
  showProblem("");
  const controller = new AbortController();
  const ended = writeReply(controller.signal, replaced).finally(() => {
    setWriting(null);
    storedChat.write(messages);
  });
  setWriting({ controller, ended });
}

function answerAgain() {
  if (!writing) answer(removeLast());
}

function send(event) {
  event.preventDefault();
  if (writing || !draft.value.trim()) return;
  add({ role: "user", content: draft.value });
  setDraft("");
  answer();
}

async function stop() {
  writing?.controller.abort();
  await writing?.ended;
}

async function clear() {
  await stop();
  while (messages.length) removeLast();
  storedChat.write(messages);
  showProblem("");
  byId("view-chat").checked = true;
  draft.focus();
}

// On a touch screen Enter makes a new line, since there is no Shift to hold.
function onDraftKey(event) {
  if (event.key === "Escape") stop();
  const sends = event.key === "Enter" && !event.shiftKey && !event.isComposing;
  if (sends && !matchMedia("(pointer: coarse)").matches) send(event);
}

export function startChat() {
  following(() => storedChat.read([]).forEach(add));
  byId("composer").onsubmit = send;
  byId("stop").onclick = stop;
  byId("new-chat").onclick = clear;
  draft.oninput = fitDraft;
  draft.onkeydown = onDraftKey;
  addEventListener("pagehide", () => {
    if (writing) storedChat.write([...messages.slice(0, -1), { ...messages.at(-1), note: "Interrupted" }]);
  });
}
