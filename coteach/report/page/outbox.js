// The review's link to its server. Actions wait here in order, and in the browser's storage, until they are on disk.
const [UNDECIDED, RULED_OUT] = [-2, -3];
const SECONDS = { betweenPolls: 4, betweenTries: 1, toAnswer: 20 };
const STORED = { tab: "coteach tab", reviewer: "coteach reviewer", unsaved: `coteach unsaved ${DATA.review} ` };

// It is stored only while the page is away, so that a reload keeps it and a duplicated tab does not.
const sender = {
  tab: sessionStorage.getItem(STORED.tab) ?? crypto.randomUUID(),
  reviewer: localStorage.getItem(STORED.reviewer) ?? `reviewer-${crypto.randomUUID().slice(0, 4)}`,
};
localStorage.setItem(STORED.reviewer, sender.reviewer);
addEventListener("pageshow", () => sessionStorage.removeItem(STORED.tab));
addEventListener("pagehide", () => {
  sessionStorage.setItem(STORED.tab, sender.tab);
  navigator.sendBeacon("leave", JSON.stringify(sender));
});

async function ask(route, request) {
  const options = { method: "POST", body: JSON.stringify({ ...sender, ...request }), priority: "high", signal: AbortSignal.timeout(1000 * SECONDS.toAnswer) };
  const response = await fetch(route, options).catch(() => null);
  if (!response) throw new Error("The server does not answer. If it has ended, start `coteach review` again and open the address that it prints.");
  if (!response.ok) throw Object.assign(new Error(await response.text()), { isFinal: response.status === 400 });
  return response.json();
}

const changeOf = ({ row, id, state, suggested = NO_CLASS }, label, chosen_by) => ({ row, id, replaces: state, label, shown: suggested, chosen_by });

// `page.hand()` tells the server which images the page holds and wants. `heard(answer)`, `refused(reason)` and
// `changed()` tell the page what came of it.
class Outbox {
  waiting = [];
  fault = "";
  #callbacks = new Map();
  #followers = [];
  #isSending = false;
  #isDue = false;

  constructor(page) {
    this.page = page;
    // What any tab left unsaved. If that tab still lives and sends it too, the server does it once.
    for (const key of Object.keys(localStorage).filter((key) => key.startsWith(STORED.unsaved))) {
      // An undo that names no step might take back a second one.
      this.waiting.push(...JSON.parse(localStorage.getItem(key)).filter(({ kind, undoes }) => kind !== "undo" || undoes));
      localStorage.removeItem(key);
    }
    this.#store();
    setInterval(() => this.sync(), 1000 * SECONDS.betweenPolls);
    addEventListener("beforeunload", (event) => this.fault && this.waiting.length && event.preventDefault());
  }

  // `done(outcome)` is called once the server has saved or refused it.
  send(kind, details, done) {
    const key = crypto.randomUUID();
    this.waiting.push({ key, kind, ...details });
    this.#callbacks.set(key, done);
    this.#store();
    this.page.changed();
    this.sync();
    return key;
  }

  // Calls `then` once all that is waiting has been saved, and the server knows what the page holds.
  after(then) {
    this.#followers.push(then);
    this.sync();
  }

  async sync() {
    this.#isDue = true;
    if (this.#isSending) return;
    this.#isSending = true;
    while (this.#isDue) {
      this.#isDue = false;
      await this.#exchange([...this.waiting]);
      this.page.changed();
      if (this.#isDue && this.fault) await new Promise((resume) => setTimeout(resume, 1000 * SECONDS.betweenTries));
    }
    this.#isSending = false;
    for (const then of this.#followers.splice(0)) then();
  }

  async #exchange(actions) {
    const answer = await ask("sync", { actions, ...this.page.hand() }).catch((error) => error);
    const isAnswered = !(answer instanceof Error);
    this.fault = isAnswered || answer.isFinal ? "" : answer.message;
    if (this.fault) return void (this.#isDue ||= actions.length > 0);
    this.waiting.splice(0, actions.length);
    this.#store();
    if (isAnswered) this.page.heard(answer);
    actions.forEach(({ key }, place) => {
      const outcome = isAnswered ? answer.outcomes[place] : { images: 0, refusal: `Not saved: ${answer.message}` };
      if (outcome.refusal) this.page.refused(outcome.refusal);
      this.#callbacks.get(key)?.(outcome);
      this.#callbacks.delete(key);
    });
  }

  #store() {
    if (this.waiting.length) localStorage.setItem(STORED.unsaved + sender.tab, JSON.stringify(this.waiting));
    else localStorage.removeItem(STORED.unsaved + sender.tab);
  }
}
