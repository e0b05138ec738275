// The report's gallery. Each decision has a key of its own in the browser's storage, so tabs lose none of each other's.
const CARDS_PER_PAGE = 21;

find("class-search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of find("classes").tBodies[0].rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});

const isEscaped = (cell) => DATA.escaped.some((start) => cell.startsWith(start));

function csvLine(cells) {
  const quoted = (cell) => (/[",\r\n]/.test(cell) ? `"${cell.replaceAll('"', '""')}"` : cell);
  return cells.map((cell) => quoted(isEscaped(cell) ? `'${cell}` : cell)).join();
}

function csvRows(text) {
  const delimiter = text.match(/[,;\t]/)?.[0] ?? ",";
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(new RegExp(`(?:"((?:[^"]|"")*)"|([^${delimiter}\\r\\n]*))(${delimiter}|\\r\\n|\\n|\\r|$)`, "g"))) {
    const cell = quoted?.replaceAll('""', '"') ?? plain;
    rows.at(-1).push(cell.startsWith("'") && isEscaped(cell.slice(1)) ? cell.slice(1) : cell);
    if (end !== delimiter) rows.push([]);
  }
  return rows.filter((row) => row.some(Boolean));
}

// By id, each decision's row of the corrections file.
class Decisions extends Map {
  prefix = `${DATA.file}/`;
  isKept = true;

  load() {
    this.withStorage((storage) => {
      // The first release's reports kept all their decisions under one key.
      for (const pair of JSON.parse(storage.getItem(DATA.file)) ?? []) {
        const [row] = csvRows(pair.join());
        this.put(row[0], [...row, row[2], "report"]);
      }
      storage.removeItem(DATA.file);
      this.clear();
      const keys = Object.keys(storage).filter((key) => key.startsWith(this.prefix));
      for (const key of keys.sort()) this.set(key.slice(this.prefix.length), JSON.parse(storage.getItem(key)));
    });
  }

  put(id, row) {
    if (row) this.set(id, row);
    else this.delete(id);
    this.withStorage((storage) => (row ? storage.setItem(this.prefix + id, JSON.stringify(row)) : storage.removeItem(this.prefix + id)));
  }

  withStorage(use) {
    try {
      if (this.isKept) use(localStorage);
    } catch {
      this.isKept = false;
    }
  }
}

function startGallery() {
  const [decisions, steps] = [new Decisions(), []];
  const numbers = new Map(DATA.classes.map((name, label) => [name, label]));
  const items = DATA.items.map((item) => ({
    ...item,
    doubt: item.score,
    thumbnail: item.picture,
    choices: (DATA.classes.length <= 9 ? [...DATA.classes.keys()] : [item.suggested, item.given]).map((label) => ({ label })),
    get decision() {
      const [, , name, word, , chosen_by] = decisions.get(item.id) ?? [];
      return word && { label: { reject: item.given, no_class: NO_CLASS }[word] ?? numbers.get(name), chosen_by };
    },
  }));
  let limit = CARDS_PER_PAGE;

  function matching() {
    const [role, label] = find("class-filter").value.split(":");
    return items.filter((item) => !role || item[role] === Number(label));
  }
  const undecidedShown = () => matching().slice(0, limit).filter((item) => !item.decision);

  function rowOf(item, label, chosen_by) {
    const word = label === item.given ? "reject" : label === NO_CLASS ? "no_class" : "accept";
    return [item.id, nameOf(item.given), nameOf(word === "accept" ? label : item.suggested), word, nameOf(item.suggested), chosen_by];
  }

  function change(rowsById) {
    steps.push(rowsById.map(([id, row]) => [id, decisions.get(id), row]));
    for (const [id, row] of rowsById) decisions.put(id, row);
    draw();
  }

  function undo() {
    const step = steps.pop() ?? [];
    // What another tab has decided since stays.
    for (const [id, before, after] of step) if (String(decisions.get(id) ?? null) === String(after)) decisions.put(id, before);
    draw();
    const item = items.find(({ id }) => id === step[0]?.[0]);
    if (dialog.open && item) enlarge(item);
  }

  function enlarge(item) {
    const all = matching();
    limit = Math.max(limit, Math.ceil((all.indexOf(item) + 1) / CARDS_PER_PAGE) * CARDS_PER_PAGE);
    draw();
    dialog.view(item, `${number(all.filter((other) => !other.decision).length)} undecided.`);
  }

  function moveOn(item) {
    const all = matching();
    const next = all.slice(all.indexOf(item) + 1).find((other) => !other.decision);
    if (next) enlarge(next);
    else dialog.close();
  }

  const dialog = largeDialog({
    decide(item, label) {
      change([[item.id, rowOf(item, label, "report")]]);
      moveOn(item);
    },
    skip: moveOn,
    undo,
  });

  function draw() {
    const [all, open] = [matching(), undecidedShown().length];
    const focused = [...find("gallery").querySelectorAll("button")].indexOf(document.activeElement);
    const toggle = (item, label, text, title) => {
      const isOn = item.decision?.label === label;
      return button(deciding(() => change([[item.id, isOn ? null : rowOf(item, label, "report")]])), { ariaPressed: String(isOn), title }, text);
    };
    const cards = all.slice(0, limit).map((item) =>
      card(item, () => enlarge(item), toggle(item, item.suggested, "Accept", "Take the suggested label"), toggle(item, item.given, "Keep", "Keep the given label")),
    );
    find("gallery").replaceChildren(...cards);
    find("gallery").querySelectorAll("button")[focused]?.focus();
    const inBulk = [...decisions.values()].filter((row) => row[5] === "bulk").length;
    find("tally").textContent = `Showing ${number(cards.length)} of ${number(all.length)}. ${number(decisions.size)} decided${inBulk ? `, ${number(inBulk)} in bulk` : ""}.`;
    find("accept-shown").textContent = `Accept the ${number(open)} undecided shown`;
    find("start").textContent = decisions.size ? "Continue, one by one" : "Review one by one";
    find("accept-shown").disabled = !open;
    find("start").disabled = all.every((item) => item.decision);
    find("undo").disabled = !steps.length;
    find("download").disabled = !decisions.size;
    find("applying").hidden = !decisions.size;
    find("more").hidden = all.length <= limit;
    find("unsaved").hidden = decisions.isKept;
    find("decisions").textContent = [DATA.columns, ...decisions.values()].map((row) => `${csvLine(row)}\r\n`).join("");
  }

  async function loadFile({ target }) {
    const [header = [], ...rows] = csvRows((await target.files[0].text()).replace(/^\ufeff/, ""));
    const fits = DATA.columns.slice(0, 4).every((name, place) => header[place] === name);
    const isKnown = ([, , name, word]) => ["reject", "no_class"].includes(word) || (word === "accept" && numbers.has(name));
    const known = fits ? rows.filter(isKnown) : [];
    change(known.map((row) => [row[0], [...row.slice(0, 4), row[4] ?? row[2], row[5] || "report"]]));
    find("loaded").textContent = fits ? `Loaded ${number(known.length)} of the file's ${number(rows.length)} rows.` : "That is no file that this page has saved.";
    target.value = "";
    resume();
  }

  // Shows every card up to the last one that has a decision, and the next few.
  function resume() {
    const last = matching().findLastIndex((item) => item.decision);
    limit = Math.max(limit, Math.ceil((last + 2) / CARDS_PER_PAGE) * CARDS_PER_PAGE);
    draw();
  }

  for (const [role, title] of [["given", "Given as"], ["suggested", "Suggested as"]]) {
    const counts = new Map();
    for (const item of items) counts.set(item[role], (counts.get(item[role]) ?? 0) + 1);
    const options = [...counts].sort(([a], [b]) => a - b).map(([label, count]) => el("option", { value: `${role}:${label}` }, `${title} ${nameOf(label).slice(0, 60)} (${count})`));
    find("class-filter").append(el("optgroup", { label: title }, options));
  }
  find("class-filter").onchange = () => {
    limit = CARDS_PER_PAGE;
    draw();
    if (find("reviewing").getBoundingClientRect().top < 0) find("reviewing").scrollIntoView();
  };
  find("more").onclick = () => {
    const first = limit;
    limit += 2 * CARDS_PER_PAGE;
    draw();
    find("gallery").children[first].querySelector("button").focus();
  };
  find("start").onclick = deciding(() => enlarge(matching().find((item) => !item.decision)));
  find("accept-shown").onclick = () => change(undecidedShown().map((item) => [item.id, rowOf(item, item.suggested, "bulk")]));
  find("undo").onclick = undo;
  find("load-decisions").onchange = loadFile;
  find("download").onclick = () => {
    // Without the byte order mark, Excel garbles names that are not ASCII.
    const file = new Blob(["\ufeff", find("decisions").textContent], { type: "text/csv" });
    el("a", { href: URL.createObjectURL(file), download: DATA.file }).click();
    if (!decisions.isKept) find("decisions").closest("details").open = true;
  };
  addEventListener("storage", () => {
    decisions.load();
    draw();
  });
  addEventListener("pageshow", () => setTimeout(draw));  // By then the browser has put the filter back.
  decisions.load();
  resume();
}

if (find("gallery")) startGallery();
