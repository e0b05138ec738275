// The large view, in which one image is decided on with keys or clicks.
const [MAX_FOUND_CLASSES, MAX_COPIES_SHOWN, MAX_VOTES_SHOWN, PAN_PIXELS] = [8, 8, 20, 120];

function classSearch(choose) {
  let [found, place] = [[], 0];
  const list = el("div", { className: "found" });
  const input = el("input", { type: "text", placeholder: "/  Search all classes", ariaLabel: "Search all classes", autocomplete: "off" });
  const draw = () =>
    list.replaceChildren(
      ...found.map((label, at) => button(deciding(() => choose(label)), { className: at === place ? "main" : "" }, nameOf(label))),
      input.value && !found.length ? "No class has that in its name." : "",
    );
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
    if (event.key === "Escape") {
      [input.value, found] = ["", []];
      (input.closest("dialog") ?? input).focus();
      input.blur();
    } else if (event.key === "Enter" && found.length && !event.isComposing) choose(found[place]);
    else if (step && found.length) place = (place + step) % found.length;
    else return;
    event.preventDefault();
    event.stopPropagation();
    draw();
  };
  return el("div", { className: "search" }, input, list);
}

// A click zooms into the place that was clicked, and Z into the middle.
function zoomable(picture) {
  const stage = el("div", { className: "stage" }, picture);
  const zoom = (across, down) => {
    stage.classList.toggle("zoomed");
    stage.scrollTo(across * stage.scrollWidth - stage.clientWidth / 2, down * stage.scrollHeight - stage.clientHeight / 2);
  };
  picture.onclick = ({ offsetX, offsetY }) => zoom(offsetX / picture.clientWidth, offsetY / picture.clientHeight);
  const pan = (x, y) => () => stage.scrollBy(x * PAN_PIXELS, y * PAN_PIXELS);
  return [stage, { z: () => zoom(0.5, 0.5), arrowleft: pan(-1, 0), arrowright: pan(1, 0), arrowup: pan(0, -1), arrowdown: pan(0, 1) }];
}

function choiceContent(item, { label, chance, examples = [] }) {
  const tags = [chance !== undefined && percent(chance), label === item.given && "given", label === item.suggested && "suggested", label === item.ruled_out && "ruled out"];
  const example = ({ src, is_trusted }) =>
    el("img", { fetchPriority: "low", src, alt: "", className: is_trusted ? "" : "untrusted", title: is_trusted ? "A trusted example" : "An example that is probably right" });
  return [el("span", {}, named(label), el("small", {}, tags.filter(Boolean).join(" · "))), el("span", { className: "examples" }, examples.map(example))];
}

// `actions` are decide(item, label), skip(item) and undo(item), and for an item with copies separate(item).
class LargeView {
  constructor(root, actions, isActive) {
    Object.assign(this, { root, actions, keys: {} });
    document.addEventListener("keydown", (event) => {
      const act = this.keys[event.key.toLowerCase()];
      if (!(act && isActive() && isPlainKey(event))) return;
      event.preventDefault();
      event.stopImmediatePropagation();
      act();
    });
  }

  // An item may bring its `element`: a picture that has been fetched ahead.
  show(item, heading = "") {
    const picture = item.element ?? el("img", { src: item.picture ?? "data:,", alt: item.id });
    const notice = el("p", { className: "bad notice", role: "alert" });
    const onceSeen = (act) => () => (isLoaded(picture) ? act() : (notice.textContent = "That did nothing, as the picture was not on screen yet."));
    const decide = (label) => onceSeen(() => this.actions.decide(item, label));
    const [[stage, keys], search] = [zoomable(picture), classSearch((label) => decide(label)())];
    this.keys = { ...keys, "/": () => search.firstChild.focus(), a: decide(item.suggested) };
    const votes = item.votes?.length > 1 ? item.votes.map(([who, label]) => nameOf(label) + (who && ` (${who})`)) : [];
    const actions = [
      item.suggested !== item.given && this.keyed("A", decide(item.suggested), "main", item.suggested === NO_CLASS ? "Accept " : "Change to ", named(item.suggested)),
      this.keyed("K", decide(item.given), item.suggested === item.given ? "main" : "", "Keep ", named(item.given)),
      this.keyed("N", decide(NO_CLASS), "", "No class"),
      this.keyed("S", () => this.actions.skip(item), "", "Skip"),
      this.keyed("U", () => this.actions.undo(item), "", this.actions.undoText?.(item) ?? "Undo"),
    ];
    const choices = item.choices.slice(0, 9).map((choice, place) => {
      const className = choice.label === item.suggested ? "choice suggested" : "choice";
      return this.keyed(String(place + 1), decide(choice.label), className, ...choiceContent(item, choice));
    });
    // Examples that are still on their way would hold up the next pictures.
    for (const example of this.root.querySelectorAll(".examples img")) example.removeAttribute("src");
    this.root.replaceChildren(
      stage,
      el(
        "div",
        { className: "panel" },
        el("small", {}, heading),
        idLine(item.id),
        el("p", { className: "given" }, "Given ", named(item.given), el("small", {}, ` ${doubtText(item)}`), " ", decisionLine(item)),
        votes.length > 0 && el("small", {}, `Votes: ${votes.slice(0, MAX_VOTES_SHOWN).join(", ")}`),
        el("div", { className: "actions steady" }, actions),
        notice,
        search,
        item.copies?.length > 0 && this.copies(item, onceSeen(() => this.actions.separate(item))),
        choices,
      ),
    );
  }

  keyed(key, act, className, ...children) {
    this.keys[key.toLowerCase()] = act;
    return button(deciding(act), { className }, el("kbd", {}, key), ...children);
  }

  copies({ copies }, separate) {
    const pictures = copies.slice(0, MAX_COPIES_SHOWN).map(({ thumbnail, id }) => el("img", { src: thumbnail, alt: id, title: id }));
    const words = el("small", {}, `Your decision also holds for ${counted(copies.length, "copy", "copies")}:`);
    return el("div", { className: "followers" }, words, el("span", { className: "examples" }, pictures), this.keyed("D", separate, "", "Not a copy"));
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
  addEventListener("hashchange", () => dialog.close());
  document.body.append(dialog);
  return dialog;
}
