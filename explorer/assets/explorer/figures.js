// The Figures page, which shows the report's figures one at a time, for one run or two.
import { linkTo, navigate } from "components/address.js";
import { figure } from "components/chart.js";
import { html } from "components/dom.js";
import { fetchPanel, menu, panel, whenLoaded } from "explorer/panel.js";

export function figuresPage(state, _, runList) {
  const { run, other, name = "entropy" } = state;
  const figureLink = (item) =>
    html(
      "a",
      {
        id: `to-${item.name}`,
        href: linkTo({ ...state, name: item.name }),
        "aria-current": item.name === name && "true",
      },
      item.title,
    );
  const others = [["", "no other run"], ...runList.rows.filter((item) => item.run !== run).map((item) => [item.run])];
  const open = (clickedRun, head) => navigate({ page: "head", run: clickedRun ?? run, head });

  return whenLoaded(fetchPanel("figures"), (sections) => {
    const chosen = Object.values(sections)
      .flat()
      .find((item) => item.name === name);
    const title = [chosen?.title ?? name, " ", html("span", { class: "quiet" }, chosen?.source)];
    const list = html(
      "section",
      { class: "list" },
      Object.entries(sections).map(([title, figures]) => [html("h4", {}, title), figures.map(figureLink)]),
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
        panel("figure", title, fetchPanel("drawn", { run, other, name }), (answer) =>
          figure({ ...answer, notes: [] }, open),
        ),
      ),
    );
  });
}
