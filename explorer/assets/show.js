// The page that `attnwh show -o sequence.html` writes.
import { data, fill, html, main } from "components/dom.js";
import { sequenceView } from "components/sequence.js";

const draw = () => fill(main, html("h1", {}, document.title), sequenceView(data, { head: data.head }));
addEventListener("hashchange", draw);
draw();
