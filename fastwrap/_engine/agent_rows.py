"""Lock step for games, each of which has a row for each of its agents."""

from collections.abc import Sequence
from typing import Any

from fastwrap._core import Batch, rows_where
from fastwrap._engine.engine import Engine, PendingCall
from fastwrap._engine.schedule import LockStep
from fastwrap._simulators.games.game import Agent, PerAgent, agreed, per_game
from fastwrap._utils.errors import RefusalError, UnlikeSpacesError, closed_on_error
from fastwrap._utils.saving import Saving
from fastwrap._utils.types import Info


class AgentRows(LockStep):
    """With ``A`` agents, agent ``a`` of game ``g`` has row ``g * A + a``.

    Whatever is asked of a row is asked once of its game.
    """

    _saving = Saving(unsaved=("_width",))

    def __init__(self, engine: Engine) -> None:
        super().__init__(engine)
        self._width = engine.num_agents
        self.rows = [game for game in engine.all for _ in range(self._width)]
        with closed_on_error(engine):
            _check_alike([agent for each in engine.descriptions for agent in each.agents])

    def ended_rows(self) -> list[int]:
        return rows_where(self.engine.buffers.terminated | self.engine.buffers.truncated)

    def send_reset(self, seeds: list[int | None], options: list[Info | None]) -> None:
        self._reset(self.engine.all, seeds, options)

    def send_partial_reset(
        self, rows: list[int], seeds: list[int | None], options: list[Info | None]
    ) -> None:
        games = sorted({self.rows[row] for row in rows})
        if len(rows) != len(games) * self._width:
            raise RefusalError(
                f"a reset_mask must have all {self._width} rows of a game or none; got rows {rows}"
            )
        self.engine.check_idle(self.engine.all)
        self._reset(games, seeds, options)

    def send_step(self, actions: Any) -> None:
        width = self._width
        if type(actions) is list:
            by_game = [actions[start : start + width] for start in range(0, len(actions), width)]
        else:
            by_game = actions.reshape(self.engine.num_envs, width, *actions.shape[1:])
        self.engine.send_step(self.engine.all, by_game)

    def wait(self, patience: float | None = None) -> bool:
        return self.engine.wait(self.engine.all, patience)

    def finish(self, *, copy: bool = True) -> Batch:
        self.engine.wait(self.engine.all)
        return self.engine.take(self.engine.all, copy)

    def send_call(
        self, command: str, rows: list[int] | None, arguments: list[tuple[Any, ...]]
    ) -> PendingCall:
        chosen = range(len(self.rows)) if rows is None else rows
        by_game: dict[int, list[tuple[Any, ...]]] = {}
        for row, each in zip(chosen, arguments, strict=True):
            by_game.setdefault(self.rows[row], []).append(each)
        call = self.engine.send_call(
            "set_on_owner" if command == "set" else command,  # The outermost layer is only ours.
            list(by_game),
            [agreed(each, "values") for each in by_game.values()],
        )

        def by_row(results: list[Any]) -> list[Any]:
            of_game = dict(zip(by_game, results, strict=True))
            each = ((of_game[self.rows[row]], row % self._width) for row in chosen)
            return [x[agent] if type(x) is PerAgent else x for x, agent in each]

        call.arrange = by_row
        return call

    def _reset(self, games: list[int], seeds: list[int | None], options: list[Info | None]) -> None:
        width = self._width
        self.engine.send_reset(
            games, per_game(seeds, width, "seeds"), per_game(options, width, "options")
        )


def _check_alike(agents: Sequence[Agent]) -> None:
    first = agents[0]
    for name in ("observation_space", "action_space"):
        expected = getattr(first, name)
        for other in agents:
            if (space := getattr(other, name)) is not expected and space != expected:
                raise UnlikeSpacesError(
                    f"the agents cannot share a batch: the {name} of {other.name!r} is {space}, "
                    f"and that of {first.name!r} is {expected}. Pass pad=True to make, or use "
                    "fastwrap.supersuit's pad_observations_v0 and pad_action_space_v0"
                )
