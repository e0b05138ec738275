"use strict";
// What the review's page and the report share: elements, cards, and the guard against double clicks.
// An item has an id, given, suggested, doubt, picture, thumbnail, choices and decision. Users' text is only
// ever set as text.
const find = (id) => document.getElementById(id);
const DATA = JSON.parse(find("data").textContent);
const NO_CLASS = -1;
const DOUBLE_CLICK = { milliseconds: 400, pixels: 12 };

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const number = (count) => count.toLocaleString("en");
const counted = (count, noun, plural = `${noun}s`) => `${number(count)} ${count === 1 ? noun : plural}`;
const percent = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(100 * share)}%`);
const nameOf = (label) => (label === NO_CLASS ? "no class" : DATA.classes[label]);
const named = (label) => el("b", { className: "name", title: nameOf(label) }, nameOf(label));
const button = (onclick, properties, ...children) => el("button", { type: "button", onclick, ...properties }, ...children);

// What lies under the pointer after a click that decides or opens an image is new,
// so the second half of a double click must not reach it.
let decidingClick = null;
const deciding = (act) => (event) => {
  decidingClick = event;
  act();
};
function dropSecondClick(event) {
  if (!(decidingClick?.detail && event.detail)) return;
  const isNear = Math.hypot(event.x - decidingClick.x, event.y - decidingClick.y) < DOUBLE_CLICK.pixels;
  const isSoon = event.timeStamp - decidingClick.timeStamp < DOUBLE_CLICK.milliseconds;
  if (!(isNear && (isSoon || event.detail === decidingClick.detail + 1))) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}
addEventListener("click", dropSecondClick, true);

const isLoaded = (picture) => picture.src.startsWith("data:") || (picture.complete && picture.naturalWidth > 0);
const isTyping = (event) => event.target.matches("input:not([type=checkbox]), select");
const isPlainKey = (event) => !(event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping(event));

// The folders give way before the file's name does.
function idLine(id) {
  const cut = id.lastIndexOf("/") + 1;
  return el("small", { className: "id", title: id }, el("span", {}, id.slice(0, cut)), el("span", {}, id.slice(cut)));
}

function doubtText(item) {
  return item.suggested === NO_CLASS ? "unlike every class" : `${percent(item.doubt)} likely to be wrong`;
}

function decisionLine({ decision, given }) {
  if (!decision) return null;
  const how = { bulk: ", in bulk", copy: ", as a copy" }[decision.chosen_by] ?? "";
  const verb = decision.label === given ? "Kept " : decision.label === NO_CLASS ? "Marked " : "Now ";
  const who = decision.reviewer && el("small", { title: decision.reviewer }, ` by ${decision.reviewer}`);
  return el("span", { className: `outcome${how ? " indirect" : ""}` }, verb, named(decision.label), how, who);
}

function card(item, open, ...controls) {
  const picture = el("img", { src: item.thumbnail ?? "data:,", alt: "" });
  return el(
    "figure",
    { className: item.decision ? "decided" : "" },
    button(deciding(open), { className: "picture", ariaLabel: `Enlarge ${item.id}` }, picture),
    el(
      "figcaption",
      {},
      idLine(item.id),
      el("span", {}, "Given ", named(item.given)),
      !item.decision && el("small", {}, doubtText(item)),
      item.suggested !== item.given && !item.decision && el("span", {}, "Suggested ", named(item.suggested)),
      decisionLine(item),
    ),
    controls.length > 0 && el("div", { className: "controls" }, controls),
  );
}

for (const block of document.querySelectorAll("pre.command")) {
  const copy = button(
    async () => {
      getSelection().selectAllChildren(block);
      const isCopied = await navigator.clipboard?.writeText(block.textContent).then(() => true, () => false);
      copy.textContent = isCopied || document.execCommand("copy") ? "Copied" : "Press Ctrl-C";
    },
    {},
    "Copy",
  );
  const frame = el("div", { className: "copyable" });
  block.replaceWith(frame);
  frame.append(block, copy);
}
