"""Rows stay whole and in their order, whatever interrupts a writer or appends to its log."""

import errno
import io
from contextlib import closing
from pathlib import Path

import pytest
from stable_baselines3.common import monitor as sb3_monitor

from fastwrap import Monitor, ResultsWriter, load_results, ts2xy

from envs import Counter

FULL = OSError(errno.ENOSPC, "No space left on device")


class FailingFile(io.FileIO):
    """A log's file, whose next write or truncation can be made to fail."""

    write_error = truncate_error = None
    bytes_before_error = 0

    def write(self, data):
        error, self.write_error = self.write_error, None
        if error is None:
            return super().write(data)
        super().write(data[: self.bytes_before_error])
        raise error

    def truncate(self, size):
        error, self.truncate_error = self.truncate_error, None
        if error is not None:
            raise error
        return super().truncate(size)


@pytest.fixture
def writer():
    with closing(ResultsWriter("0")) as writer:
        writer.file_handler.close()
        writer.file_handler = FailingFile(writer.path, "a+")
        yield writer


def log(writer, total):
    writer.write_row({"r": total, "l": 1, "t": 1})


def fail_to_log(writer, total, error, after):
    writer.file_handler.write_error, writer.file_handler.bytes_before_error = error, after
    with pytest.raises((OSError, KeyboardInterrupt)):
        log(writer, total)


def returns():
    return load_results(".", strict=True)["r"].tolist()


@pytest.mark.parametrize("written", range(len("1.5,1,1\r\n") + 1))
def test_ctrl_c_and_then_a_full_disk_leave_only_whole_rows(writer, written):
    kept = [1.5] if written == len("1.5,1,1\r\n") else []
    fail_to_log(writer, 1.5, KeyboardInterrupt(), written)
    assert returns() == kept
    log(writer, 1000.25)
    fail_to_log(writer, 7, FULL, 2)
    log(writer, 1234.5)
    assert returns() == [*kept, 1000.25, 1234.5]


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.EIO, "Input/output error")])
def test_a_cut_row_that_could_not_be_removed_goes_before_the_next(writer, error):
    writer.file_handler.truncate_error = error
    fail_to_log(writer, 1.5, FULL, 1)
    log(writer, 1234.5)
    assert returns() == [1234.5]


def test_a_failed_write_spares_the_rows_of_a_process_that_shares_the_file(writer):
    for total in (1, 2):
        writer.file_handler.write(b"%d,1,1\r\n" % total)
        fail_to_log(writer, 1234.5, FULL, 0)
    fail_to_log(writer, 1234.5, FULL, 3)
    assert returns() == [1, 2]


def put(name, episodes, t_start=100):
    rows = "".join(f"{total},1,{t}\n" for total, t in episodes.items())
    Path(f"{name}.monitor.csv").write_text(f'#{{"t_start": {t_start}}}\nr,l,t\n{rows}')


@pytest.mark.parametrize("strict", [False, True])
def test_a_log_whose_clock_starts_again_keeps_its_order(strict):
    put(0, {6: 1, 5: 2, 4: 3, 3: 1.1, 2: 2.1, 1: 3.1})
    with pytest.warns(UserWarning, match=r"0\.monitor\.csv: t goes back 1 time.* 3 to 1\.1"):
        frame = load_results(".", strict=strict)
    assert frame["r"].tolist() == [6, 5, 4, 3, 2, 1]
    assert ts2xy(frame, "walltime")[0] * 3600 == pytest.approx([1, 2, 3, 3, 4, 5])


def test_the_logs_of_a_run_that_was_appended_to_are_merged_in_order():
    put(0, {1: 10, 3: 30, 5: 1, 8: 21})
    put(1, {2: 19, 4: 30, 6: 2, 7: 12}, t_start=101)
    with pytest.warns(UserWarning, match="t goes back") as caught:
        assert load_results(".")["r"].tolist() == [1, 2, 3, 5, 4, 6, 7, 8]
    assert len(caught) == 2


def test_a_clock_that_is_set_back_a_little_adds_no_time():
    put(0, {1: 1000.1, 2: 1000.7, 3: 1000.3, 4: 1001.3})
    with pytest.warns(UserWarning, match="t goes back"):
        frame = load_results(".")
    assert frame["r"].tolist() == [1, 2, 3, 4]
    assert frame["t"].tolist() == pytest.approx([1000.1, 1000.7, 1000.7, 1001.7])


def test_a_log_that_sb3_has_appended_to_keeps_its_order():
    put(0, {1: 500, 2: 1000})
    for monitor, length in [(sb3_monitor.Monitor, 3), (Monitor, 4)]:
        with monitor(Counter(length), "0", override_existing=False) as env:
            env.reset()
            for _ in range(length):
                env.step(0)
    with pytest.warns(UserWarning, match="t goes back 1 time"):
        assert load_results(".")["l"].tolist() == [1, 1, 3, 4]
