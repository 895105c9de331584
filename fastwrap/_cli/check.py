"""``fastwrap check``: whether snapshots of an env's usual pipeline are exact."""

from functools import partial
from typing import Any

import fastwrap


def check(env_id: str, steps: int, seed: int, **options: Any) -> None:
    make_env = partial(fastwrap.make, env_id, n_workers=0, snapshots=True, **options)
    report = fastwrap.check(make_env, steps=steps, seed=seed)
    if not report:
        raise ValueError(f"{env_id} is {report}")
    print(f"{env_id} is {report}")
