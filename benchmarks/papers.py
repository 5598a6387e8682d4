"""The figures of docs/papers.md."""

from common import WORK, as_conllu, data, windows

import attnwh


def main():
    warehouse = attnwh.open(WORK / "papers.duckdb")
    treebank, benchmark = data("ud-english-ewt/en_ewt-ud-dev.conllu"), as_conllu(windows(), "benchmark")

    def show(query):
        warehouse.write(query)

    for run, untrained in (("ewt", False), ("random", True)):
        warehouse.ingest("bert", corpus=treebank, run=run, random_init=untrained)
        print(warehouse.analyze.parse(run, embeddings="model", structural=not untrained))
    warehouse.ingest(
        "bert-uncased", corpus=data("ud-english-gum/en_gum-ud-dev.conllu"), window=128, run="gum", no_attention=True
    )
    print(warehouse.analyze.coref("gum"))
    warehouse.ingest("bert", corpus=benchmark, run="wiki")
    print(warehouse.analyze.similarity("wiki"), warehouse.analyze.variability("wiki"), sep="\n")
    warehouse.analyze.saliency("wiki", limit=100)
    show(
        """PIVOT saliency ON target USING first(importance) AS x, first(attention_importance) AS a
        GROUP BY layer ORDER BY layer"""
    )
    show("SELECT layer, value FROM layer_means WHERE run = 'wiki' AND metric = 'entropy' ORDER BY layer")
    lengths = as_conllu([window for words in (40, 80, 160, 320) for window in windows(words, 6)], "lengths")
    for kind in ("raw", "effective"):
        warehouse.ingest("bert", corpus=lengths, run=kind, kind=kind, no_attention=True)
    show("""SELECT seq // 6 AS band, avg(tokens), avg(null_dimension), avg(correlation) FROM null_spaces
        GROUP BY ALL ORDER BY band""")
    show("""SELECT run, layer, avg(attention) FROM special_attention WHERE special = 'sep' AND run != 'random'
        AND run != 'gum' AND run != 'ewt' GROUP BY ALL ORDER BY ALL""")


if __name__ == "__main__":
    main()
