"""A snapshot names no private module or attribute of ours, so that any of them can be renamed."""

import ast
import importlib
import inspect
import pkgutil
from contextlib import closing

import pytest

import fastwrap
from fastwrap._checkpoint.snapshots import packing, tables
from fastwrap._checkpoint.snapshots.classes import form_of, our_definitions
from fastwrap._checkpoint.snapshots.nodes import walk

import released
from twins import start

#: What the base classes of Gymnasium, PettingZoo and SB3 keep in a wrapper.
PEERS = {
    *("_action_space", "_observation_space", "_single_action_space", "_single_observation_space"),
    *("_metadata", "_np_random", "_np_random_seed", "_obs_buffer"),
    *("_cumulative_rewards", "_skip_agent_selection"),
}


def nodes_in(data):
    """Those of the main graph, and of the envs' graphs, which are bytes in that."""
    stored = packing.read(data)
    budget, found, pending = tables.Budget(10**9), [], [stored.table]
    for table in pending:
        graph = tables.decode(budget.expand(table), lambda name: budget.expand(stored.large[name]))
        found += (nodes := list(walk(graph["roots"])))
        for state in (x for x in nodes if "parts" in x.keys):
            pending += (part.items[1] for part in state.items[state.keys.index("parts")].items)
    return found


@pytest.mark.filterwarnings("ignore:these scores may not")
@pytest.mark.parametrize(
    "name", [x for x in released.PIPELINES if not x.startswith("vector-") or "step" in x]
)
def test_a_snapshot_has_only_kinds_and_keys(name):
    with closing(released.PIPELINES[name]()) as env:
        start(env)
        released.played(env, name, 3)
        nodes = nodes_in(fastwrap.snapshot(env))
    texts = [x for node in nodes for x in (node.name, *node.items) if isinstance(x, str | bytes)]
    assert not [x for x in texts if "fastwrap._" in str(x)]
    ours = [x for x in nodes if x.name.startswith("fastwrap:")]
    assert ours
    private = {(x.name, key) for x in ours for key in x.attributes if key.startswith("_")}
    assert not {pair for pair in private if pair[1] not in PEERS}


def assigned_by(cls):
    nodes = ast.walk(ast.parse(inspect.cleandoc("\n" + inspect.getsource(cls))))
    stores = (x for x in nodes if isinstance(x, ast.Attribute) and isinstance(x.ctx, ast.Store))
    return {x.attr for x in stores if getattr(x.value, "id", None) == "self"}


def test_every_layer_declares_each_private_attribute_as_a_key_or_unsaved():
    for module in pkgutil.walk_packages(fastwrap.__path__, "fastwrap."):
        if module.name.startswith(("fastwrap._api", "fastwrap._pipelines", "fastwrap._compat")):
            importlib.import_module(module.name)
    classes = {x for each in our_definitions().values() for x in each if isinstance(x, type)}
    layers = [cls for cls in classes if form_of(cls).is_layer]
    assert len(layers) > 80
    undeclared = set()
    for cls in layers:
        saving = form_of(cls).saving
        assigned = {name for base in cls.__mro__ if base in classes for name in assigned_by(base)}
        for name in assigned - {*saving.keys.values(), *saving.unsaved, *PEERS}:
            if name.startswith("_") and not isinstance(getattr(cls, name, None), property):
                undeclared.add(f"{cls.__name__}.{name}")
    assert not undeclared
