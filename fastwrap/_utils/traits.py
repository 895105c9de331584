"""What a layer of a pipeline declares about itself.

A class of ours has ``_traits``, as a constant or a property, and its subclasses inherit that.
"""

import enum


class Trait(enum.Flag):
    NONE = 0
    #: It puts each episode's record in ``info["episode"]``.
    RECORDS = enum.auto()
    #: The records that it makes are wrong, whatever it wraps.
    MISCOUNTS = enum.auto()
    CHANGES_REWARDS = enum.auto()
    #: A lost life ends the episode, and the game goes on.
    ENDS_LIVES = enum.auto()
    #: A lost life ends the episode, and the game starts again.
    CUTS_GAMES = enum.auto()
    #: It may change rewards or end lives, and does not tell.
    OPAQUE = enum.auto()
    #: A base has the game's own rewards and endings in its infos. A recorder knows them.
    KNOWS_GAMES = enum.auto()
    NORMALIZES_OBSERVATIONS = enum.auto()
    NORMALIZES_REWARDS = enum.auto()
    #: It passes frames on unseen. A subclass with a ``step`` or ``reset`` of its own loses this.
    BLIND = enum.auto()
    #: It plays an Atari game's frames in the compiled step.
    FUSED = enum.auto()
    #: A reset of some envs is refused, or wipes what it holds for all of them.
    RESETS_ALL = enum.auto()

    def when(self, condition: object) -> "Trait":
        return self if condition else Trait.NONE


#: What a wrapper that scales rewards by running statistics declares.
SCALES_REWARDS = Trait.NORMALIZES_REWARDS | Trait.CHANGES_REWARDS
NORMALIZES = Trait.NORMALIZES_OBSERVATIONS | Trait.NORMALIZES_REWARDS
