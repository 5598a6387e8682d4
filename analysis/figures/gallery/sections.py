"""Every figure, in the report's order."""

from attnwh.analysis.figures.gallery import causes, changes, fits, many_runs, media, patterns, probes, prompts

SECTIONS = {
    "Position and breadth": patterns.POSITIONS,
    "Tokens and words": patterns.TOKENS,
    "Spans and long contexts": prompts.SPANS,
    "Syntax and coreference": probes.SYNTAX,
    "Translation": probes.ALIGNMENT,
    "Images and sound": media.MEDIA,
    "Similar heads": changes.CLUSTERS,
    "Fine-tuning": changes.TUNING,
    "Many runs": many_runs.MANY_RUNS,
    "Ablation and pruning": changes.IMPORTANCE,
    "Causes": causes.EFFECTS,
    "Fitted scorers": fits.SCORERS,
    "Hidden states": probes.LAYERS,
}
FIGURES = {figure.name: figure for section in SECTIONS.values() for figure in section}
