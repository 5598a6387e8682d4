// Draws the report's figures, and opens a head's card.
"use strict";

const views = {}; // each figure's Vega view, by name
const dialog = document.getElementById("card");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const quiet = (text) => html("p", { class: "quiet" }, text);

function table(header, rows) {
  const row = (tag, cells) => html("tr", {}, ...cells.map((cell) => html(tag, {}, String(cell))));
  return html("table", {}, row("th", header), ...rows.map((cells) => row("td", cells)));
}

function example(found, sequence) {
  const forms = [], shownAt = new Map();
  found.places.forEach((idx, n) => {
    if (idx !== (n ? found.places[n - 1] + 1 : 0)) forms.push("…");
    shownAt.set(idx, forms.push(found.forms[n]) - 1);
  });
  if (found.places.at(-1) < sequence.length - 1) forms.push("…");
  const arcs = found.places.flatMap((idx, n) => {
    if (!shownAt.has(found.targets[n])) return [];
    const weight = found.weights[n], chosen = idx === found.focus, tip = weight?.toFixed(2) ?? "";
    const ends = { from: shownAt.get(idx), to: shownAt.get(found.targets[n]) };
    return [{ ...ends, weight: weight ?? 0.4, colour: chosen ? ORANGE : BLUE, label: chosen && tip, tip }];
  });
  const about = [`seq ${found.seq}`, sequence.label, sequence.meta].filter(Boolean).join(" · ");
  return html("div", { class: "example" }, html("div", { class: "chart" }, arcDiagram(forms, arcs)), quiet(about));
}

function openCard(run, name) {
  const cards = data.cards.find((cards) => cards.run === run), card = cards?.heads[name];
  if (!card) return;
  const close = html("button", {}, "Close");
  close.onclick = () => dialog.close();
  const metrics = card.metrics.map((m) => [m.metric, Number(m.value.toPrecision(4)), `${m.rank} of ${m.among}`]);
  const relations = card.relations.map((r) => [r.relation, r.rule, percent(r.accuracy), percent(r.baseline), r.n, r.rank]);
  dialog.replaceChildren(html("div", {},
    close,
    html("h2", { id: "card-title" }, `Head ${name} of ${run}`),
    html("div", { class: "columns" },
      html("div", { id: "metrics" }, html("h3", {}, "Metrics"), quiet("Rank 1 is the run's highest value."),
        table(["metric", "value", "rank"], metrics)),
      html("div", { id: "relations" }, html("h3", {}, "Relations it tracks"),
        quiet("Where it beats the best fixed offset by two binomial standard errors, on 10 words or more."),
        relations.length ? table(["relation", "rule", "accuracy", "offset", "n", "rank"], relations) : "None.")),
    html("h3", {}, "Strongest examples"),
    quiet("Each word points to what it attends to most, if that is shown. Orange marks the most focused attention on another word."),
    cards.problem ? quiet(`Some arcs have no weight. ${cards.problem}`) : "",
    ...card.examples.map((found) => example(found, cards.sequences[found.seq]))));
  if (!dialog.open) dialog.showModal();
  dialog.scrollTop = 0;
}

function fillPicker(picker) {
  for (const { run, heads } of data.cards) {
    const names = Object.keys(heads).sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
    picker.append(html("optgroup", { label: run }, ...names.map((name) => html("option", {}, name))));
  }
  picker.onchange = () => {
    openCard(picker.selectedOptions[0].parentNode.label, picker.value);
    picker.value = "";
  };
}

async function drawAll() {
  for (const [name, spec] of Object.entries(data.specs)) {
    const place = document.querySelector(`#figure-${name} .chart`);
    const { view } = await vegaEmbed(place, spec, { renderer: "svg", actions: false });
    view.addEventListener("click", (_, item) => item?.datum?.name && openCard(item.datum.run.trim(), item.datum.name));
    views[name] = view;
    await new Promise((resume) => setTimeout(resume)); // let the page paint
  }
  document.body.dataset.ready = "";
}

dialog.onclick = (event) => event.target === dialog && dialog.close();
fillPicker(document.getElementById("picker"));
drawAll();
