"use strict";
const find = (id) => document.getElementById(id);

find("class-search")?.addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  for (const row of find("classes").tBodies[0].rows) {
    row.hidden = !row.cells[0].textContent.toLowerCase().includes(wanted);
  }
});

function startReview(review) {
  const cards = [...find("gallery").children];
  const page = cards.filter((card) => !card.hidden).length;
  let limit = page;
  const lines = review.rows.map(([id, given, suggested]) => [id, review.classes[given], review.classes[suggested]].join());
  const decisions = new Map(withStorage(() => JSON.parse(localStorage.getItem(review.file))));

  function show() {
    const wanted = find("class-filter").value;
    let matches = 0;
    cards.forEach((card, number) => {
      const fits = wanted === "" || review.rows[number].slice(1).includes(Number(wanted));
      card.hidden = !fits || ++matches > limit;
      for (const button of card.querySelectorAll("button")) {
        button.setAttribute("aria-pressed", decisions.get(lines[number]) === button.value);
      }
    });
    const accepted = [...decisions.values()].filter((decision) => decision === "accept").length;
    find("tally").textContent = `${accepted} accepted, ${decisions.size - accepted} rejected`;
    find("more").hidden = matches <= limit;
    find("download").disabled = !decisions.size;
    find("decisions").textContent = [review.header, ...[...decisions].map((pair) => pair.join()), ""].join("\r\n");
  }

  function save() {
    withStorage(() => localStorage.setItem(review.file, JSON.stringify([...decisions])));
    show();
  }

  find("gallery").addEventListener("click", ({ target }) => {
    if (!target.matches("button")) return;
    const line = lines[cards.indexOf(target.closest("figure"))];
    if (decisions.get(line) === target.value) decisions.delete(line);
    else decisions.set(line, target.value);
    save();
  });
  find("accept-shown").addEventListener("click", () => {
    lines.filter((line, number) => !cards[number].hidden && !decisions.has(line)).forEach((line) => decisions.set(line, "accept"));
    save();
  });
  find("class-filter").addEventListener("change", () => {
    limit = page;
    show();
  });
  find("more").addEventListener("click", () => {
    limit += 2 * page;
    show();
  });
  find("download").addEventListener("click", () => {
    // Without the byte order mark, Excel garbles names that are not ASCII.
    const file = new Blob(["\ufeff", find("decisions").textContent], { type: "text/csv" });
    Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: review.file }).click();
  });
  show();
}

// A sandboxed frame, such as MLflow's viewer, has no storage. Decisions then last until a reload.
function withStorage(use) {
  try {
    return use();
  } catch {
    return null;
  }
}

if (find("gallery")) startReview(JSON.parse(find("review").textContent));
