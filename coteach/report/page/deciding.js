"use strict";
// What the review's page and the report share: cards, and the large view in which one image is decided on.
// An item has an id, given, suggested, doubt, picture, thumbnail, choices and decision. Users' text is only
// ever set as text.
const find = (id) => document.getElementById(id);
const DATA = JSON.parse(find("data").textContent);
const NO_CLASS = -1;
const MAX_FOUND_CLASSES = 8;

function el(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

const number = (count) => count.toLocaleString("en");
const percent = (share) => (share > 0.99 ? "over 99%" : share < 0.01 ? "under 1%" : `${Math.round(100 * share)}%`);
const nameOf = (label) => (label === NO_CLASS ? "no class" : DATA.classes[label]);
const named = (label) => el("b", { className: "name", title: nameOf(label) }, nameOf(label));
const button = (onclick, properties, ...children) => el("button", { type: "button", onclick, ...properties }, ...children);

// The folders give way before the file's name does.
function idLine(id) {
  const cut = id.lastIndexOf("/") + 1;
  return el("small", { className: "id", title: id }, el("span", {}, id.slice(0, cut)), el("span", {}, id.slice(cut)));
}

function doubtText(item) {
  return item.suggested === NO_CLASS ? "unlike every class" : `${percent(item.doubt)} likely wrong`;
}

function decisionLine({ decision, given }) {
  if (!decision) return null;
  const how = { bulk: ", in bulk", copy: ", as a copy" }[decision.chosen_by] ?? "";
  const verb = decision.label === given ? "Kept " : decision.label === NO_CLASS ? "Marked " : "Now ";
  return el("span", { className: `outcome${how ? " indirect" : ""}` }, verb, named(decision.label), how);
}

function card(item, open, ...controls) {
  const picture = el("img", { src: item.thumbnail ?? "data:,", alt: "" });
  return el(
    "figure",
    { className: item.decision ? "decided" : "" },
    button(open, { className: "picture", ariaLabel: `Enlarge ${item.id}` }, picture),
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

const isTyping = (event) => event.target.matches("input:not([type=checkbox]), select");
const isPlainKey = (event) => !(event.ctrlKey || event.metaKey || event.altKey || event.repeat || isTyping(event));

// `actions` are decide(item, label), skip(item) and undo().
class LargeView {
  constructor(root, actions, isActive) {
    Object.assign(this, { root, actions, item: null, keys: {} });
    document.addEventListener("keydown", (event) => {
      const act = this.keys[event.key.toLowerCase()];
      if (!(act && isActive() && isPlainKey(event))) return;
      event.preventDefault();
      event.stopImmediatePropagation();
      act();
    });
  }

  show(item, heading = "") {
    this.item = item;
    this.keys = {};
    const decide = (label) => () => this.actions.decide(item, label);
    const keyed = (key, act, properties, ...children) => {
      this.keys[key.toLowerCase()] = act;
      return button(act, properties, el("kbd", {}, key), ...children);
    };
    const search = this.search(item);
    this.keys["/"] = () => search.firstChild.focus();
    const picture = el("img", { src: item.picture ?? "data:,", alt: item.id });
    this.keys.z = picture.onclick = () => picture.parentElement.classList.toggle("zoomed");
    const votes = item.votes?.length > 1 ? item.votes.map(([who, label]) => nameOf(label) + (who && ` (${who})`)) : [];
    const choices = item.choices.slice(0, 9).map(({ label, chance, examples = [] }, place) => {
      const role = label === item.suggested ? " suggested" : "";
      const tag = [label === item.given && "given", role && "suggested"].filter(Boolean).join(", ");
      const shown = examples.map(({ src, is_trusted }) =>
        el("img", { src, alt: "", className: is_trusted ? "" : "untrusted", title: is_trusted ? "A trusted example" : "An example that is probably right" }),
      );
      const words = el("span", {}, named(label), el("small", {}, [chance !== undefined && percent(chance), tag].filter(Boolean).join(" · ")));
      return keyed(String(place + 1), decide(label), { className: `choice${role}` }, words, el("span", { className: "examples" }, shown));
    });
    this.root.replaceChildren(
      el("div", { className: "stage" }, picture),
      el(
        "div",
        { className: "panel" },
        el("small", {}, heading, item.copies > 0 && ` Your decision also holds for its ${item.copies > 1 ? `${item.copies} copies` : "copy"}.`),
        idLine(item.id),
        el("p", { className: "given" }, "Given ", named(item.given), el("small", {}, ` ${doubtText(item)}`), " ", decisionLine(item)),
        votes.length > 0 && el("small", {}, `Votes: ${votes.slice(0, 20).join(", ")}`),
        el(
          "div",
          { className: "actions" },
          keyed("A", decide(item.suggested), { className: "main" }, "Accept ", named(item.suggested)),
          keyed("K", decide(item.given), {}, "Keep ", named(item.given)),
          keyed("N", decide(NO_CLASS), {}, "No class"),
          keyed("S", () => this.actions.skip(item), {}, "Skip"),
          keyed("U", () => this.actions.undo(), {}, "Undo"),
        ),
        search,
        choices,
      ),
    );
  }

  search(item) {
    let [found, place] = [[], 0];
    const list = el("div", { className: "found" });
    const draw = () =>
      list.replaceChildren(
        ...found.map((label, at) => button(() => this.actions.decide(item, label), { className: at === place ? "main" : "" }, nameOf(label))),
        input.value && !found.length ? "No class has that in its name." : "",
      );
    const input = el("input", { type: "text", placeholder: "/  Search all classes", ariaLabel: "Search all classes", autocomplete: "off" });
    input.oninput = () => {
      const wanted = input.value.trim().toLowerCase();
      const rank = (label) => DATA.classes[label].toLowerCase().indexOf(wanted);
      const matches = wanted ? [...DATA.classes.keys()].filter((label) => rank(label) >= 0) : [];
      matches.sort((a, b) => rank(a) - rank(b) || DATA.classes[a].length - DATA.classes[b].length);
      [found, place] = [matches.slice(0, MAX_FOUND_CLASSES), 0];
      draw();
    };
    input.onkeydown = (event) => {
      const step = { ArrowDown: 1, ArrowUp: found.length - 1 }[event.key];
      if (event.key === "Escape") input.blur();
      else if (event.key === "Enter" && found.length && !event.isComposing) this.actions.decide(item, found[place]);
      else if (step && found.length) place = (place + step) % found.length;
      else return;
      event.preventDefault();
      draw();
    };
    return el("div", { className: "search" }, input, list);
  }
}

// The large view over a grid. `dialog.view` shows an item in it.
function largeDialog(actions) {
  const root = el("div", { className: "large" });
  const dialog = el("dialog", { tabIndex: -1 }, button(() => dialog.close(), { className: "close" }, el("kbd", {}, "Esc"), "Close"), root);
  const view = new LargeView(root, actions, () => dialog.open);
  dialog.view = (item, heading) => {
    view.show(item, heading);
    if (!dialog.open) dialog.showModal();
    dialog.focus();
  };
  document.body.append(dialog);
  return dialog;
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
