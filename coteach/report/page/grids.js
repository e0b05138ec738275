// The review's grids: sure cases, images of no class, groups of copies, and what has been decided.
const MILLISECONDS_TO_SEE = 500;

const sizeText = ([width, height, bytes]) => `${width} × ${height}, ${number(Math.ceil(bytes / 1000))} kB`;

class Grids {
  view = null;
  #grid = { page: 0, pages: [], lists: [] };
  #requests = 0;
  // Whether the cards are as the server last gave them. Otherwise they wait for a save, and take no clicks.
  #isCurrent = false;
  // The items whose pictures have been on screen for a moment. Only those can be decided in bulk.
  #seen = new Set();
  #watcher = new IntersectionObserver((entries) => entries.forEach((entry) => entry.target.onshown(entry.isIntersecting)), { threshold: 0.5 });

  constructor(outbox, status) {
    Object.assign(this, { outbox, status });
    this.dialog = largeDialog({
      decide: (item, label) => this.#change("decide", [changeOf(item, label, "hand")], decidedText(item, label)),
      separate: (item) => this.#change("separate", [changeOf(item)], "It is no copy."),
      skip: () => this.dialog.close(),
      undo: (item) => (item.decision ? this.#change("decide", [changeOf(item, UNDECIDED)], "It is undecided again.") : this.dialog.close()),
      undoText: (item) => (item.decision ? "Make undecided" : "Leave undecided"),
    });
    find("confirm").onclick = deciding(() => this.#confirm());
    find("undo").onclick = deciding(() => this.undo());
    find("previous").onclick = () => this.#turn(-1);
    find("next").onclick = () => this.#turn(1);
    find("pages").onchange = ({ target }) => {
      target.blur();
      location.hash = `${this.view}/${target.value}`;
    };
  }

  hand() {
    return { holds: this.#grid.lists.flat().map(({ row }) => row), wants: 0 };
  }

  // With no view, the grids are closed.
  open(view, page) {
    [this.view, this.#grid] = [view, { page, pages: [], lists: [] }];
    this.#outdate();
    find("cards").replaceChildren();
    if (view) this.outbox.after(() => this.#load());
  }

  undo() {
    this.#outdate();
    this.outbox.send("undo", {}, ({ images }) => {
      this.status.say(images ? `Undone, for ${counted(images, "image")}.` : "");
      this.#load();
    });
  }

  #outdate() {
    [this.#isCurrent, find("cards").inert] = [false, true];
    this.#requests += 1;
    this.#drawConfirm();
  }

  #change(kind, changes, words) {
    this.dialog.close();
    this.#outdate();
    this.status.say(words);
    this.outbox.send(kind, { changes }, () => this.#load());
  }

  async #load() {
    if (!this.view) return;
    const request = ++this.#requests;
    const grid = await ask("grid", { view: this.view, page: this.#grid.page }).catch(() => null);
    if (request !== this.#requests) return;
    if (!grid) return void setTimeout(() => this.outbox.after(() => this.#load()), 1000 * SECONDS.betweenTries);
    grid.lists.flat().forEach(withPictures);
    [this.#grid, this.#isCurrent, find("cards").inert] = [grid, true, false];
    history.replaceState(null, "", `#${this.view}/${grid.page}`);
    this.#draw();
  }

  #turn(by) {
    location.hash = `${this.view}/${this.#grid.pages[this.#place() + by][0]}`;
  }

  #place() {
    return this.#grid.pages.findIndex(([page]) => page === this.#grid.page);
  }

  #ticked() {
    return (this.#grid.lists[0] ?? []).filter((item) => item.state !== RULED_OUT);
  }

  #confirm() {
    const items = this.#ticked().filter((item) => this.#seen.has(item));
    this.#change("decide", items.map((item) => changeOf(item, item.suggested, "bulk")), `${counted(items.length, "image")} confirmed.`);
    scrollTo(0, 0);
  }

  #drawConfirm() {
    const ticked = this.#ticked();
    const count = ticked.filter((item) => this.#seen.has(item)).length;
    find("confirm").lastChild.textContent = count === 1 ? "Confirm this one" : `Confirm these ${count}`;
    find("confirm").disabled = !(this.#isCurrent && count) || find("confirm").hidden;
    find("unseen").textContent = this.#isCurrent && count && count < ticked.length ? `Scroll to see ${ticked.length - count} more.` : "";
  }

  #card(item, ...controls) {
    const figure = card(item, () => item.is_locked || this.dialog.view(item), ...controls);
    const picture = figure.querySelector("img");
    const seen = () => {
      this.#seen.add(item);
      figure.dispatchEvent(new Event("seen", { bubbles: true }));
      this.#drawConfirm();
    };
    let showings = 0;
    picture.onshown = (isShown) => {
      const showing = ++showings;
      if (isShown) picture.decode().then(() => setTimeout(() => showing === showings && seen(), MILLISECONDS_TO_SEE), () => {});
    };
    this.#watcher.observe(picture);
    return figure;
  }

  // Unticking is a decision too: the suggestion is ruled out, and the image goes to the queue.
  #tickedCard(item) {
    const box = el("input", { type: "checkbox", checked: true });
    box.onchange = () => {
      const label = box.checked ? UNDECIDED : RULED_OUT;
      this.status.say(box.checked ? "Ticked again." : "Ruled out. The queue will ask for its class.");
      this.outbox.send("decide", { changes: [changeOf(item, label, "hand")] });
      item.state = label;
      this.#drawConfirm();
    };
    const copies = item.copies.length > 0 && `, with ${counted(item.copies.length, "copy", "copies")}`;
    return this.#card(item, el("label", {}, box, item.suggested === NO_CLASS ? " It has " : " It is ", named(item.suggested), copies));
  }

  #group(items) {
    const open = items.filter((item) => !item.is_locked && !item.decision);
    const leader = open.find((item) => item.stays) ?? open[0];
    const separate = (apart, text) => button(deciding(() => this.#change("separate", apart.map((item) => changeOf(item)), "Not copies.")), { disabled: true }, text);
    const settle = (label) => button(deciding(() => this.#change("decide", [changeOf(leader, label, "hand")], decidedText(leader, label))), { disabled: true }, "All are ", named(label));
    const decided = items.flatMap(({ decision }) => (decision ? [decision.label] : []));
    const labels = !leader ? [] : decided.length ? decided : [...items.map((item) => item.given), leader.suggested];
    const cards = items.map((item) => {
      const figure = this.#card(item, ...(items.length > 2 ? [separate([item], "Not a copy")] : []));
      figure.querySelector("figcaption").append(el("small", {}, sizeText(item.size)), el("small", { className: item.stays ? "good" : "" }, item.stays ? "This file stays" : "Left out as a copy"));
      return figure;
    });
    const className = items.some((item) => item.given !== items[0].given) ? "settled conflict" : "settled";
    const hidden = leader?.copies.filter(({ row }) => !items.some((item) => item.row === row)).length;
    const more = hidden > 0 && el("small", {}, `A label also holds for ${number(hidden)} more, which are not shown.`);
    const group = el("div", { className }, el("div", { className: "group" }, cards), more, el("div", { className: "actions" }, [...new Set(labels)].map(settle), separate(items, "These are not copies")));
    group.addEventListener("seen", () => {
      for (const control of group.querySelectorAll("button")) control.disabled &&= !items.every((item) => this.#seen.has(item));
    });
    return group;
  }

  #about(items) {
    if (!items.length) return ["Nothing is left here."];
    const total = this.#grid.pages[this.#place()][1];
    const part = total > items.length ? ` These are ${items.length} of ${number(total)}. The rest follow once you confirm.` : "";
    return {
      sure: ["The model is sure that these are ", named(items[0].suggested), `. Untick any that is not.${part}`],
      junk: ["These seem to belong to no class, and are kept out of training. Untick any that has one."],
      copies: ["Each group seems to be one picture. Those with conflicting labels come first, in red. Frames of one scene all stay."],
      decided: ["The decisions, the latest first. Enlarge an image to change one."],
    }[this.view];
  }

  #draw() {
    const [{ lists, pages, page }, place] = [this.#grid, this.#place()];
    const isBulk = this.view === "sure" || this.view === "junk";
    this.#seen.clear();
    this.#watcher.disconnect();
    find("about").replaceChildren(...this.#about(lists.flat()));
    find("cards").className = this.view === "copies" ? "groups" : "cards";
    const cards = this.view === "copies" ? lists.map((items) => this.#group(items)) : lists.flat().map((item) => (isBulk ? this.#tickedCard(item) : this.#card(item)));
    find("cards").replaceChildren(...cards);
    const title = (value, size) => (this.view === "sure" ? `${nameOf(value)} (${number(size)})` : `Page ${value + 1} of ${number(pages.length)}`);
    find("pages").replaceChildren(...pages.map(([value, size]) => el("option", { value, selected: value === page }, title(value, size))));
    find("pages").hidden = pages.length < 2;
    find("confirm").hidden = !(isBulk && lists.length);
    find("previous").disabled = place <= 0;
    find("next").disabled = place + 1 >= pages.length;
    this.#drawConfirm();
  }
}
