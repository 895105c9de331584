"""Finding the step from which a folder of TensorBoard's event files goes on."""

from contextlib import closing
from pathlib import Path

import pytest

import fastwrap
from fastwrap._logs.tensorboard import EventWriter, last_step

from envs import Counter

TAG = "episode/return"


def write(number, steps, tag=TAG, folder="board"):
    """Write an event file, whose name sorts by ``number``, and return its path."""
    with closing(EventWriter("draft")) as writer:
        for step in steps:
            writer.add_scalar(tag, 1.0, step)
        writer.flush()
    Path(folder).mkdir(exist_ok=True)
    (draft,) = Path("draft").iterdir()
    return draft.rename(Path(folder, f"events.out.tfevents.{1_700_000_000 + number}.host"))


def test_it_is_the_step_of_the_monitors_last_episode():
    with fastwrap.VecTensorboardMonitor(fastwrap.DummyVecEnv([Counter] * 2), "b[0]") as venv:
        venv.reset()
        for _ in range(7):
            venv.step([0, 0])
    assert last_step("b[0]", TAG) == 12


def test_a_new_folder_starts_at_zero():
    assert last_step("board", TAG) == 0
    write(0, [])
    assert last_step("board", TAG) == 0


def test_the_latest_run_goes_on_and_not_the_longest():
    write(0, [500, 1000])
    write(1, [10, 20])
    write(2, [])  # This one was killed before an episode ended.
    assert last_step("board", TAG) == 20


def test_other_curves_and_subfolders_do_not_count():
    write(0, [10])
    write(1, [999], "train/loss")
    write(2, [999], f"eval/{TAG}")
    write(3, [999], folder="board/events.out.tfevents.9")
    Path("board/events.out.tfevents.8").write_text("This is no event file, whatever its name.")
    assert last_step("board", TAG) == 10


def test_a_file_that_is_cut_at_any_byte_gives_its_last_whole_record():
    write(0, [10])
    path = write(1, [20, 2**40])
    whole, found = path.read_bytes(), []
    for size in range(len(whole) + 1):
        path.write_bytes(whole[:size])
        found.append(last_step("board", TAG))
    assert found == sorted(found)
    assert (set(found), found[-2]) == ({10, 20, 2**40}, 20)


def test_a_damaged_record_is_not_believed():
    start = write(0, [20]).stat().st_size
    path = write(0, [20, 30])
    whole = path.read_bytes()
    for index in [*range(start, start + 8), *range(start + 12, len(whole))]:  # Length and event.
        path.write_bytes(whole[:index] + bytes([whole[index] ^ 0x41]) + whole[index + 1 :])
        assert last_step("board", TAG) == 20
    path.write_bytes(whole + bytes(4096))  # A power cut can leave zeros.
    assert last_step("board", TAG) == 30


def test_a_folder_that_is_given_as_a_url_goes_on_too():
    url = Path("board").absolute().as_uri()
    assert last_step(url, TAG) == 0
    write(0, [10])
    assert last_step(url, TAG) == 10


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.filterwarnings("ignore:.*already had logs")
def test_the_tensorboard_monitor_goes_on_with_a_resumed_run(resume):
    for _ in range(2):
        venv = fastwrap.make(Counter, pipeline="raw", log_dir="logs", resume=resume)
        with fastwrap.VecTensorboardMonitor(venv, "board") as venv:
            venv.reset()
            for _ in range(3):
                venv.step([0])
    assert last_step("board", "episode/return") == (6 if resume else 3)
