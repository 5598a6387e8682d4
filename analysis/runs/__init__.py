"""Helpers with which analyses read a stored run: its weights, its words, and its model with the exact inputs."""

from attnwh.analysis.runs.means import Means, documents
from attnwh.analysis.runs.settings import FirstSequences, ReplaySettings, RunSubset
from attnwh.analysis.runs.summaries import Summary, summary
from attnwh.analysis.runs.words import by_sequence

__all__ = ["FirstSequences", "Means", "ReplaySettings", "RunSubset", "Summary", "by_sequence", "documents", "summary"]
