// The review's page: its views, its figures, and the line that says what is saved.
const GRIDS = ["sure", "junk", "copies", "decided"];
const [NO_IMAGE, MILLISECONDS_TO_END_TYPING] = ["A key did nothing, as no image was on screen.", 800];

const status = {
  words: "",
  say(words) {
    this.words = words;
    this.draw();
  },
  draw() {
    const count = outbox.waiting.length;
    const unsaved = count ? `Not saved yet: ${counted(count, "step")}, which this browser keeps. ` : "";
    Object.assign(find("fault"), { textContent: unsaved + outbox.fault, hidden: !outbox.fault });
    find("saved").textContent = count ? `Saving ${counted(count, "step")}… ${this.words}` : this.words && `Saved. ${this.words}`;
    find("saved").className = count ? "bad" : "quiet";
  },
};

const outbox = new Outbox({
  hand: () => (queue.isOpen ? queue : grids).hand(),
  heard(answer) {
    if (queue.isOpen) queue.heard(answer);
    drawProgress(answer);
  },
  // It stays until it is dismissed, since the reviewer has moved on by then.
  refused(reason) {
    status.words = "";
    const line = el("p", { className: "alert", role: "alert" }, reason, " ", button(() => line.remove(), {}, "Dismiss"));
    if (![...find("refusals").children].some((other) => other.textContent === line.textContent)) find("refusals").append(line);
  },
  changed: () => status.draw(),
});
const [queue, grids] = [new Queue(outbox, status), new Grids(outbox, status)];

function drawProgress({ figures, counts, advice, next_view, commands, others, problem }) {
  find("figures").replaceChildren(...figures.map(([value, meaning]) => el("p", {}, el("b", {}, value), el("small", {}, meaning))));
  Object.assign(find("advice"), { textContent: `Next: ${advice}`, href: `#${next_view}` });
  Object.assign(find("problem"), { textContent: problem, hidden: !problem });
  find("others").textContent = others.length ? `Also open: ${others.join(", ")}` : "";
  for (const [view, count] of Object.entries(counts)) document.querySelector(`nav [href="#${view}"] small`).textContent = number(count);
  for (const [name, command] of Object.entries(commands)) {
    if (find(`${name}-command`).textContent !== command) find(`${name}-command`).textContent = command;
  }
}

function route() {
  const [name, page] = location.hash.slice(1).split("/");
  const view = [...GRIDS, "finish"].includes(name) ? name : "queue";
  for (const [id, isShown] of Object.entries({ "one-by-one": view === "queue", grid: GRIDS.includes(view), "taking-away": view === "finish" })) find(id).hidden = !isShown;
  for (const link of document.querySelectorAll("nav a")) link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
  queue.open(view === "queue");
  grids.open(GRIDS.includes(view) ? view : null, /^\d+$/.test(page) ? Number(page) : null);
  outbox.sync();
}

find("reviewer").value = sender.reviewer;
find("reviewer").onchange = ({ target }) => {
  target.value = sender.reviewer = target.value.trim() || sender.reviewer;
  localStorage.setItem(STORED.reviewer, sender.reviewer);
  target.blur();
};
// The large views have had their turn at the key.
document.addEventListener("keydown", (event) => {
  if (grids.dialog.open || !isPlainKey(event) || !find("taking-away").hidden) return;
  const key = event.key.toLowerCase();
  // The name that follows a search which did not open must not run as keys.
  if (queue.isOpen && (key === "/" || performance.now() < queue.deafUntil)) {
    queue.deafUntil = performance.now() + MILLISECONDS_TO_END_TYPING;
    outbox.page.refused(NO_IMAGE);
  } else if (key === "u") (queue.isOpen ? queue : grids).undo();
  else if (queue.isOpen && !find("loading").hidden && /^[adkns1-9]$/.test(key)) outbox.page.refused(NO_IMAGE);
  else if (!queue.isOpen) find({ c: "confirm", arrowleft: "previous", arrowright: "next" }[key])?.click();
});
addEventListener("hashchange", route);
route();
