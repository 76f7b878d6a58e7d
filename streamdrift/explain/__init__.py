"""What changed, in words, and which records look most foreign."""

from streamdrift.explain.ranking import Ranking, rank_records
from streamdrift.explain.season import Season
from streamdrift.explain.sentences import describe_signal

__all__ = ["Ranking", "Season", "describe_signal", "rank_records"]
