// The page that `attnwh plot -o figure.html` writes.
import { titledFigure } from "components/chart.js";
import { data, fill, main } from "components/dom.js";

fill(main, titledFigure(data));
