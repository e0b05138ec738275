// The review's queue. The page holds a hand of images with their pictures, so a key never waits for the server.
const HAND = 12;
const REASONS = {
  random: "Drawn at random, to measure how many labels are wrong.",
  priority: "Of those that are left, this one is most in doubt.",
  hand: "Its suggestion was ruled out. Which class is it?",
};

function withPictures(item) {
  for (const choice of item.choices) {
    choice.examples = choice.examples.map(([row, is_trusted]) => ({ src: `thumbnail/${row}`, is_trusted }));
  }
  for (const each of [item, ...item.copies]) each.thumbnail = `thumbnail/${each.row}`;
  return Object.assign(item, { picture: `image/${item.row}` });
}

const decidedText = (item, label) => `${item.id.split("/").at(-1)} ${label === NO_CLASS ? "has" : "is"} ${nameOf(label)}.`;

class Queue {
  #hand = [];
  #shown = null;
  // This page's own steps, which can be undone with no wait: each is an action's key, its changes and its item.
  #steps = [];
  #isExhausted = false;
  #undoing = 0;

  constructor(outbox, status) {
    Object.assign(this, { outbox, status, isOpen: false, deafUntil: 0 });
    const actions = {
      decide: (item, label) => this.#step("decide", item, changeOf(item, label, item.chosen_by), decidedText(item, label)),
      skip: (item) => this.#step("skip", item, changeOf(item), "Skipped."),
      separate: (item) => this.#separate(item),
      undo: () => this.undo(),
    };
    this.view = new LargeView(find("queue"), actions, () => this.isOpen && this.#shown && performance.now() > this.deafUntil);
    find("unskip").onclick = () => outbox.send("unskip", {});
  }

  open(isOpen) {
    if (isOpen === this.isOpen) return;
    this.isOpen = isOpen;
    [this.#hand, this.#steps, this.#isExhausted] = [[], [], false];
    this.#draw();
  }

  hand() {
    return { holds: this.#hand.map(({ row }) => row), wants: Math.max(0, HAND - this.#hand.length) };
  }

  // The image on screen stays, whatever has become of it. A decision on it is then refused, with the reason.
  heard({ dealt, lost, skipped, others }) {
    const isWaiting = (row) => this.outbox.waiting.some(({ changes = [] }) => changes.some((change) => change.row === row));
    this.#hand = this.#hand.filter((item) => item === this.#shown || isWaiting(item.row) || !lost.includes(item.row));
    const isNew = ({ row }) => !isWaiting(row) && !this.#hand.some((item) => item.row === row);
    this.#hand.push(...dealt.filter(isNew).map((item) => this.#fetched(item)));
    this.#isExhausted = !dealt.length;
    find("unskip").hidden = !skipped;
    find("held").hidden = !others.length;
    this.#draw();
  }

  undo() {
    const step = this.#steps.pop();
    this.status.say("Undone.");
    if (step) this.#putBack(step.item);
    // The server knows the earlier steps. Until it names the image, no key may decide the one that is about to give way.
    else this.#undoing += 1;
    this.#draw();
    this.outbox.send("undo", { undoes: step?.key, changes: step?.changes }, ({ item, images }) => {
      if (step) return;
      if (item) this.status.say(`Undone, for ${images > 1 ? counted(images, "image") : item.id.split("/").at(-1)}.`);
      this.#undoing -= 1;
      if (this.isOpen && item && !item.decision) this.#putBack(this.#fetched({ ...item, chosen_by: "hand" }));
      this.#draw();
    });
  }

  #step(kind, item, change, words) {
    this.#hand.shift();
    this.status.say(words);
    this.#steps.push({ key: this.outbox.send(kind, { changes: [change] }), changes: [change], item });
    this.#draw();
  }

  #separate(item) {
    this.status.say("It is no copy.");
    const changes = [changeOf(item, item.state)];
    this.#steps.push({ key: this.outbox.send("separate", { changes }), changes, item });
    this.#putBack({ ...item, copies: [] });
  }

  #putBack(item) {
    this.#hand = [item, ...this.#hand.filter(({ row }) => row !== item.row)];
    this.#draw();
  }

  #fetched(item) {
    const element = el("img", { fetchPriority: "high", src: withPictures(item).picture, alt: item.id });
    element.onerror = () => setTimeout(() => this.#hand.includes(item) && (element.src = item.picture), 1000 * SECONDS.betweenTries);
    return Object.assign(item, { element });
  }

  #draw() {
    const item = this.#undoing ? undefined : this.#hand[0];
    find("queue").hidden = !item;
    find("loading").hidden = Boolean(item) || (this.#isExhausted && !this.#undoing);
    find("finished").hidden = Boolean(item) || !find("loading").hidden;
    if (item && item !== this.#shown) this.view.show(item, this.#reason(item));
    if (!item) find("queue").replaceChildren();
    this.#shown = item;
  }

  #reason(item) {
    return item.chosen_by === "hand" && item.ruled_out === null ? "" : REASONS[item.chosen_by];
  }
}
