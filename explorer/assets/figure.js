// `attnwh plot -o figure.html`.
import { titledFigure } from "components/chart.js";
import { data, fill, main } from "components/dom.js";

fill(main, titledFigure(data));
