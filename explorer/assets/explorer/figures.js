// The report's figures, one at a time, for a run or for two.
import { go, link } from "components/address.js";
import { figure } from "components/chart.js";
import { html } from "components/dom.js";
import { ask, awaited, menu, panel } from "explorer/panel.js";

export function figuresPage(state, _, all) {
  const { run, other, name = "entropy" } = state;
  const entry = (each) =>
    html(
      "a",
      {
        id: `to-${each.name}`,
        href: link({ ...state, name: each.name }),
        "aria-current": each.name === name && "true",
      },
      each.title,
    );
  const others = [["", "no other run"], ...all.rows.filter((each) => each.run !== run).map((each) => [each.run])];
  const open = (own, head) => go({ page: "head", run: own ?? run, head });

  return awaited(ask("figures"), (sections) => {
    const chosen = Object.values(sections)
      .flat()
      .find((each) => each.name === name);
    const title = [chosen?.title ?? name, " ", html("span", { class: "quiet" }, chosen?.source)];
    const list = html(
      "section",
      { class: "list" },
      Object.entries(sections).map(([title, own]) => [html("h4", {}, title), own.map(entry)]),
    );
    requestAnimationFrame(() => list.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" }));
    return html(
      "div",
      { class: "beside" },
      list,
      html(
        "div",
        { class: "stack wide" },
        menu("other", "Together with", others, other ?? "", (other) => ({ ...state, other: other || null })),
        panel("figure", title, ask("drawn", { run, other, name }), (found) => figure({ ...found, notes: [] }, open)),
      ),
    );
  });
}
