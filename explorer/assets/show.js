// `attnwh show -o sequence.html`.
import { data, fill, html, main } from "components/dom.js";
import { sequenceView } from "components/sequence.js";

const draw = () => fill(main, html("h1", {}, document.title), sequenceView(data, { head: data.head }));
addEventListener("hashchange", draw);
draw();
