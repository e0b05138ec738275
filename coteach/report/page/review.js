// The review's page. It holds no decision of its own: one counts, and the page moves on, once the server has saved it.
const SECONDS_BETWEEN_POLLS = 4;
const UNDO_KEY = `undo ${location.pathname}`;
let [state, view, page, isBusy, preloaded] = [null, "queue", 0, false, []];
let grid = { lists: [], pages: 0 };
const steps = JSON.parse(sessionStorage.getItem(UNDO_KEY)) ?? [];
const leftOut = new Set();

function withPictures(item) {
  for (const choice of item.choices) {
    choice.examples = choice.examples.map(([row, is_trusted]) => ({ src: `thumbnail/${row}`, is_trusted }));
  }
  return Object.assign(item, { picture: `image/${item.row}`, thumbnail: `thumbnail/${item.row}` });
}

function complain(text) {
  for (const alert of document.querySelectorAll(".alert")) Object.assign(alert, { textContent: text, hidden: !text });
}

async function ask(route, changes) {
  const gone = () => Promise.reject(new Error("the server does not answer. Start `coteach review` again, and open its new address. Earlier decisions are safe."));
  const response = await fetch(route, changes && { method: "POST", body: JSON.stringify({ changes }) }).catch(gone);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

// Keys that are pressed meanwhile are dropped, since they would decide on an image that nobody has seen.
async function alone(work, failure) {
  if (isBusy) return;
  isBusy = true;
  try {
    await work();
    complain(state.problem ?? "");
  } catch (error) {
    complain(`${failure}: ${error.message}`);
  } finally {
    isBusy = false;
  }
}

function send(route, changes, saved, then = () => {}) {
  return alone(async () => {
    state = await ask(route, changes);
    if (state.undo.length) steps.push(state.undo.toSorted((a, b) => (b.row === changes[0].row) - (a.row === changes[0].row)));
    sessionStorage.setItem(UNDO_KEY, JSON.stringify(steps.slice(-200)));
    find("saved").textContent = saved;
    await draw();
    then();
  }, "Not saved");
}

function undo() {
  return alone(async () => {
    if (!steps.length) return void (find("saved").textContent = "Nothing to undo.");
    const step = steps.at(-1);
    state = await ask("restore", step);
    steps.pop();
    sessionStorage.setItem(UNDO_KEY, JSON.stringify(steps.slice(-200)));
    find("saved").textContent = `Undone, for ${step.length > 1 ? `${step.length} images` : "one image"}.`;
    const [item] = state.changed;
    // The teacher may have learnt the decision, and then would not ask about the image again.
    if (view === "queue" && !item.decision) state.queue = [{ ...item, is_random: state.queue.some((x) => x.row === item.row && x.is_random) }];
    await draw();
    if (dialog.open) dialog.view(withPictures(item));
  }, "Not undone");
}

const changeOf = (item, label, chosen_by) => ({ row: item.row, label, shown: item.suggested, chosen_by });
const savedText = (item, label) => `Saved: ${item.id.split("/").at(-1)} is ${label === NO_CLASS ? "of " : ""}${nameOf(label)}.`;

const dialog = largeDialog({
  decide: (item, label) => send("decide", [changeOf(item, label, "hand")], savedText(item, label), () => dialog.close()),
  skip: () => dialog.close(),
  undo,
});
dialog.prepend(el("p", { className: "alert", role: "alert", hidden: true }));
const queue = new LargeView(
  find("queue"),
  {
    decide: (item, label) => send("decide", [changeOf(item, label, item.is_random ? "random" : "priority")], savedText(item, label)),
    skip: (item) => send("skip", [{ row: item.row }], "Skipped."),
    undo,
  },
  () => view === "queue" && !find("queue").hidden && !dialog.open,
);

function drawFigures() {
  const [rate, low, high] = state.noise.map((share) => `${Math.round(100 * share)}%`);
  const figure = (id, value, text) => find(id).replaceChildren(el("b", {}, value), el("small", {}, text));
  figure("decided-count", number(state.decided), state.learnt === null ? "decided. With no features, the queue does not learn" : `decided; the teacher has learnt ${number(state.learnt)}`);
  figure("overturned", state.recent ? `${state.overturned} of ${state.recent}` : "–", "recent reviews overturned the suggestion");
  figure("still-wrong", `about ${number(state.still_wrong)}`, "suggestions are probably still wrong");
  figure("noise", `${rate} (${low} to ${high})`, state.random ? `of the labels were wrong or junk, by ${number(state.random)} random reviews` : "of the labels are wrong, by the audit");
  const isPaying = state.overturned >= 0.2 * state.recent;
  find("advice").textContent = state.recent < 20 ? "" : isPaying ? "More review is worth it." : "Few reviews still change anything: you may stop.";
  for (const [name, count] of Object.entries({ ...state.counts, decided: state.decided })) {
    document.querySelector(`nav [href="#${name}"] small`).textContent = number(count);
  }
}

function drawQueue() {
  const [item, ...later] = state.queue.map(withPictures);
  find("queue").hidden = !item;
  find("finished").hidden = Boolean(item);
  find("unskip").hidden = !state.skipped;
  if (!item) return;
  queue.show(item, item.is_random ? "Drawn at random, to measure the noise." : "The teacher is unsure of this one.");
  const sources = later.flatMap((next) => [next.picture, ...next.choices.flatMap(({ examples }) => examples.map(({ src }) => src))]);
  // Fetching the later pictures would hold up the one that is waited for.
  const preload = () => (preloaded = sources.map((src) => el("img", { src })));
  find("queue").querySelector(".stage img").decode().then(preload, preload);
}

const ticked = () => (grid.lists[0] ?? []).filter((item) => !leftOut.has(item.row));

function drawGrid() {
  const isBulk = view === "sure" || view === "junk";
  const first = grid.lists[0]?.[0];
  const open = (item) => () => item.is_locked || dialog.view(item);
  const tick = (item) => {
    const box = el("input", { type: "checkbox", checked: !leftOut.has(item.row) });
    box.onchange = () => {
      leftOut[box.checked ? "delete" : "add"](item.row);
      drawConfirm();
    };
    return el("label", {}, box, item.suggested === NO_CLASS ? " It has " : " It is ", named(item.suggested));
  };
  const group = (items) => {
    const [{ suggested }] = items;
    const representative = items.find((item) => !item.is_locked);
    const labels = [...new Set([...items.map((item) => item.given), suggested])];
    const settle = (label) => button(() => send("decide", [changeOf(representative, label, "hand")], savedText(representative, label)), {}, "All are ", named(label));
    const conflict = items.some((item) => item.given !== items[0].given) ? " conflict" : "";
    return el("div", { className: `settled${conflict}` }, el("div", { className: "group" }, items.map((item) => card(item, open(item)))), el("div", { className: "actions" }, labels.map(settle)));
  };
  const words = {
    sure: () => ["The teacher is sure that these are ", named(first.suggested), ". Untick any that is not."],
    junk: () => ["These seem to belong to no class, and are kept out of training. Untick any that has one, and enlarge it to say which."],
    copies: () => ["Each group is one picture. Those with conflicting labels come first, in red."],
    decided: () => ["Your decisions, the latest first. Enlarge an image to change one."],
  };
  find("about").replaceChildren(...(first ? words[view]() : ["Nothing is left here."]));
  find("cards").className = view === "copies" ? "groups" : "cards";
  find("cards").replaceChildren(...(view === "copies" ? grid.lists.map(group) : grid.lists.flat().map((item) => card(item, open(item), ...(isBulk ? [tick(item)] : [])))));
  find("confirm").hidden = !(isBulk && first);
  find("place").textContent = grid.pages > 1 ? `${view === "sure" ? "Class" : "Page"} ${page + 1} of ${number(grid.pages)}` : "";
  find("previous").disabled = page === 0;
  find("next").disabled = page + 1 >= grid.pages;
  drawConfirm();
}

function drawConfirm() {
  find("confirm").lastChild.textContent = `Confirm these ${ticked().length}`;
  find("confirm").disabled = !ticked().length;
}

async function draw() {
  const isGrid = view !== "queue" && view !== "finish";
  if (isGrid) {
    grid = await ask(`${view}/${page}`);
    if (page && page >= grid.pages) grid = await ask(`${view}/${(page = Math.max(0, grid.pages - 1))}`);
    grid.lists.flat().forEach(withPictures);
    drawGrid();
  }
  if (view === "queue") drawQueue();
  for (const [id, isShown] of Object.entries({ "one-by-one": view === "queue", grid: isGrid, "taking-away": view === "finish" })) find(id).hidden = !isShown;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  drawFigures();
}

function turn(by) {
  return alone(() => {
    page += by;
    return draw();
  }, "Cannot show the page");
}

async function route() {
  view = document.querySelector(`nav a[href="#${CSS.escape(location.hash.slice(1))}"]`) ? location.hash.slice(1) : "queue";
  page = 0;
  try {
    state = await ask("state");
    await draw();
  } catch (error) {
    complain(`Cannot show the page: ${error.message}`);
  }
}

find("confirm").onclick = () => {
  const changes = ticked().map((item) => changeOf(item, item.suggested, "bulk"));
  send("decide", changes, `Saved ${changes.length} decisions.`);
};
find("undo").onclick = undo;
find("previous").onclick = () => turn(-1);
find("next").onclick = () => turn(1);
find("unskip").onclick = () => send("unskip", [], "");
document.addEventListener("keydown", (event) => {
  if (dialog.open || !isPlainKey(event)) return;
  const key = event.key.toLowerCase();
  if (key === "u") undo();
  const control = find({ c: "confirm", arrowleft: "previous", arrowright: "next" }[key]);
  if (control?.checkVisibility()) control.click();
});
addEventListener("hashchange", route);
// Only the figures follow the teacher and other tabs. The image must not change under the reviewer's hand.
setInterval(async () => {
  const before = state;
  const now = document.hidden || !state ? null : await ask("state").catch(() => null);
  if (!now || isBusy || state !== before) return;
  state = now;
  drawFigures();
}, 1000 * SECONDS_BETWEEN_POLLS);
route();
