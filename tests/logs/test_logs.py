"""Writing, resuming, reading and plotting monitor logs."""

import os
import random
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common import monitor as sb3_monitor
from stable_baselines3.common import results_plotter

import fastwrap
from fastwrap import LoadMonitorResultsError, Monitor, ResultsWriter, load_results
from fastwrap._logs.writer import resuming_logs

from envs import Counter
from support import TESTS, mutated, run_python, write_script

HEADER = '#{"t_start": 100.0, "env_id": "X-v0"}\n'
LOG = HEADER + "r,l,t\r\n1.5,10,0.5\r\n-2.25,20,1.5\r\n3.0,30,2.5\r\n"
ROWS = [[1.5, 10, 0.5], [-2.25, 20, 1.5], [3, 30, 2.5]]


def put(content, name="0.monitor.csv"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


def rows(path=".", **options):
    return load_results(path, **options)[["r", "l", "t"]].to_numpy().tolist()


def play(env, episodes):
    with env:
        for _ in range(episodes):
            env.reset()
            while not env.step(0)[2]:
                pass


def test_sb3_reads_ours_and_we_read_sb3s():
    with fastwrap.make("CartPole-v1", 3, seed=0, log_dir="logs", n_workers=2) as venv:
        venv = fastwrap.VecCheckNan(venv)
        venv.reset()
        for _ in range(60):
            venv.step([0, 1, 0])
    play(sb3_monitor.Monitor(Counter(), "logs/theirs"), 2)
    ours, theirs = load_results("logs", strict=True), sb3_monitor.load_results("logs")
    assert list(ours.columns) == list(theirs.columns)
    assert len(ours) > 15
    assert np.allclose(np.sort(ours, 0), np.sort(theirs, 0), atol=1e-5)
    assert [header["env_id"] for header in ours.headers] == ["CartPole-v1"] * 3 + ["None"]
    for axis in results_plotter.POSSIBLE_X_AXES:
        assert np.array_equal(fastwrap.ts2xy(ours, axis), results_plotter.ts2xy(ours, axis))


def test_vec_monitor_writes_and_closes():
    with fastwrap.VecMonitor(fastwrap.DummyVecEnv([Counter] * 2), "deep/er/run", ["step"]) as venv:
        venv.reset()
        for _ in range(3):
            venv.step([0, 0])
    assert venv.results_writer.file_handler.closed
    assert (
        sb3_monitor.load_results("deep/er")[["r", "l", "step"]].to_numpy().tolist()
        == [[6, 3, 3]] * 2
    )


def test_a_finished_episode_survives_sigkill():
    source = """
        import os, fastwrap, envs
        env = fastwrap.Monitor(envs.Counter(1), ".")
        env.reset(); env.step(0)
        os.kill(os.getpid(), 9)
    """
    assert run_python(write_script(source)).returncode == -9
    assert len(rows(strict=True)) == 1


def test_a_failed_write_names_the_path_and_leaves_whole_rows():
    source = """
        import resource, fastwrap
        writer, usual = fastwrap.ResultsWriter("full"), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, usual[1]))
        try:
            while True:
                writer.write_row({"r": 1.25, "l": 100, "t": 0.125})
        finally:  # Coverage saves its data at exit.
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    """
    assert run_python(write_script(source)).stderr.endswith("full.monitor.csv'\n")
    assert len(rows(strict=True)) > 5


def test_a_second_live_writer_writes_beside_the_first():
    first = Monitor(Counter(), "run")
    for name in ("run.writer-2.monitor.csv", "run.writer-3.monitor.csv"):
        with pytest.warns(UserWarning, match=f"this one writes to .*{name}"):
            play(Monitor(Counter(2), "./run.monitor.csv"), 1)
    play(first, 1)
    assert load_results(".", strict=True)["l"].tolist() == [2, 2, 3]
    assert len(sb3_monitor.load_results(".")) == 3


@pytest.mark.filterwarnings("error:another monitor")
def test_a_writer_that_is_closed_or_garbage_frees_its_path():
    first = Monitor(Counter(), "run")
    with fastwrap.SubprocVecEnv([Counter], "fork"):  # The worker has inherited the descriptor.
        first.close()
        second = Monitor(Counter(), "run")
    second.cycle = second
    del second
    Monitor(Counter(), "run").close()
    assert os.listdir() == ["run.monitor.csv"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [('# {"t_start": 5, "a": 1} \n', {"a": 1}), ("", {}), ("a\nb", {"comment": "a\nb"})],
)
def test_baselines_spellings(text, expected):
    with closing(ResultsWriter("0", header=text)) as writer:
        writer.write_row({"r": 1, "l": 2, "t": 3})
    (header,) = load_results(dir=".", strict=True).headers
    assert (header.pop("t_start") == 5) == ("t_start" in text)
    assert header == expected
    assert len(sb3_monitor.load_results(".")) == 1


@pytest.mark.parametrize(
    ("existing", "kept"),
    [
        (None, 0),
        ("", 0),
        (HEADER[:9], 0),
        (HEADER + "r,l", 0),
        (LOG, 3),
        (LOG[:-2], 3),
        (LOG + "4.0,40,3.", 3),
    ],
)
@pytest.mark.filterwarnings("ignore:.*cut short")
def test_resuming(existing, kept):
    if existing is not None:
        put(existing)
    play(Monitor(Counter(), "0", override_existing=False), 2)
    found = rows(strict=True)
    assert found[:kept] == ROWS[:kept]
    assert [row[:2] for row in found[kept:]] == [[6, 3]] * 2
    assert 0 <= found[kept][2] - (2.5 if kept else 0) < 60
    assert Path("0.monitor.csv").read_text().count("#") == 1


@pytest.mark.parametrize(
    ("existing", "says"), [(LOG, "columns"), ("a,b\n1,2\n", "no monitor header")]
)
def test_resuming_something_else_is_refused(existing, says):
    put(existing)
    with pytest.raises(ValueError, match=says):
        Monitor(Counter(), "0", info_keywords=["step"], override_existing=False)
    assert Path("0.monitor.csv").read_bytes() == existing.encode()


def test_logs_resume_only_inside_the_block():
    put(LOG)
    with resuming_logs():
        play(Monitor(Counter(), "0"), 1)
    assert len(rows()) == 4
    play(Monitor(Counter(), "0"), 1)
    assert len(rows()) == 1


TEXTS = [
    'a,"b"',
    "two\nlines",
    "cr\r\nlf",
    "=1+1",
    "-x",
    "@me",
    "'q",
    "007",
    "True",
    "",
    "NA",
    "nan",
    "é",
    " x ",
]


@pytest.mark.parametrize("damaged", [False, True])
@pytest.mark.parametrize("values", [TEXTS, ["007", "1"], ["x", 2, True, -0.5], ["x" * 200_000]])
def test_text_stays_text(values, damaged):
    writer = ResultsWriter("0", extra_keys=["note", "number"])
    for t, value in enumerate(values):
        writer.write_row({"r": -1.0, "l": 1, "t": t, "note": value, "number": np.float32(-2.5)})
        writer.file_handler.write(b"junk\r\n" * damaged)
    writer.close()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore" if damaged else "error")
        frame = load_results(".")
    assert [(type(x), x) for x in frame["note"].tolist()] == [(type(x), x) for x in values]
    assert frame["number"].tolist() == [-2.5] * len(values)
    assert b",=" not in Path(writer.path).read_bytes()


def test_escapes_are_undone_only_when_flagged():
    put(HEADER + "r,l,t,note,won\n1,1,1,'=x,True\n")
    assert load_results(".")[["note", "won"]].to_numpy().tolist() == [["'=x", True]]


def test_format_1_still_opens():
    frame = load_results(TESTS / "fixtures/1.monitor.csv", strict=True)
    assert frame.drop(columns="index").to_numpy().tolist() == [
        [1.5, 10, 0.25, "=1+1", True],
        [-2, 3, 1, 'a, "b"\nc', False],
        [0, 7, 2.5, "007", True],
    ]


BODY = LOG.partition("\n")[2]
SEMICOLONS = BODY.replace(",", ";").replace(".", ",")
FORMS = {
    "baselines": LOG.replace("#", "# ").replace("}", "} "),
    "windows": LOG.replace("\r\n", "\r\r\n"),
    "mac": LOG.replace("\r\n", "\n").replace("\n", "\r"),
    "bom": "\ufeff" + LOG,
    "utf-16": LOG.encode("utf-16"),
    "ansi": LOG.replace("X-v0", "é").encode("cp1252"),
    "blank rows": "\n" + LOG.replace("\r\n", "\r\n\r\n,,\r\n"),
    "padded": HEADER.strip() + ",,\n" + BODY.replace("\r\n", ",\r\n"),
    "quoted": '"#{""t_start"": 100.0"," ""env_id"": ""X-v0""}",\n' + BODY.replace("10", '"10"'),
    "semicolons": '"#{""t_start"": 100.0";" ""env_id"": ""X-v0""}";\n' + SEMICOLONS,
    "capitals": LOG.replace("r,l,t", "R,L,T"),
    "title": "PPO on X, seed 1,,\n2024-05-01\n,,\n" + LOG,
    "title under the header": HEADER + "PPO on X\n" + BODY,
    "sep": "\ufeffsep=;\r\n" + HEADER + SEMICOLONS,
    "spaces": HEADER + BODY.replace(",", ", ").replace("10", '"10" '),
    "no last line end": LOG[:-2],
    "tabs": HEADER + BODY.replace(",", "\t"),
    "json": HEADER[1:] + "".join(f'{{"r": {r}, "l": {n}, "t": {t}}}\n' for r, n, t in ROWS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form):
    put(FORMS[form], "0.monitor.json" if form == "json" else "0.monitor.csv")
    assert rows(strict=True) == ROWS


@pytest.mark.parametrize(
    "bad",
    [
        "23",
        "1,2",
        "1,2,3,4",
        "1.2.3,4,5",
        "1,2.5,3",
        ",2,3",
        "1,2,inf",
        '"1,2,3',
        "1,2\0,3",
        "r,l,t",
        "1,2," + "0" * 2**20,
    ],
    ids=lambda bad: repr(bad[:12]),
)
def test_a_damaged_row_is_named_and_spoils_no_other(bad):
    put(LOG.replace("-2.25", f"{bad}\r\n-2.25"))
    with pytest.warns(UserWarning, match=r"0\.monitor\.csv: 1 damaged row.* line 4: "):
        assert rows() == ROWS
    with pytest.raises(LoadMonitorResultsError, match="line 4"):
        rows(strict=True)


@pytest.mark.parametrize("ending", ["\r\n", "\r\r\n", "\n"])
def test_a_log_that_is_being_written(ending):
    put((LOG + "4.0,40,3.").replace("\r\n", ending))
    with pytest.warns(UserWarning, match="line 6: .*cut short"):
        assert rows() == ROWS


@pytest.mark.parametrize(
    ("last", "value"),
    [
        ("True", True),
        ("0.5", 0.5),
        ("é", "é"),
        ('"a,b"', "a,b"),
        ("Tr", None),
        ("", None),
        ('"a', None),
    ],
)
def test_a_last_row_without_a_line_end_is_read_if_it_is_whole(last, value, recwarn):
    put(f"{HEADER}r,l,t,k\r\n1,2,3,{last}")
    assert load_results(".").get("k", np.zeros(0)).tolist() == [value] * (value is not None)
    assert len(recwarn) == (value is None)


def test_an_array_of_one_element_is_logged_as_that_element():
    flags = iter([np.array([True]), False, np.array([[True]]), np.array(False)])

    class Reaching(Counter):
        def step(self, action):
            *rest, info = super().step(action)
            return *rest, {**info, "is_success": next(flags)}

    play(Monitor(Reaching(1), "0", info_keywords=["is_success"]), 4)
    for read in (load_results, sb3_monitor.load_results):
        assert read(".")["is_success"].tolist() == [True, False, True, False]


def test_a_comma_in_text_is_no_decimal_mark():
    put(HEADER + "r;l;t;k\n1.5;2;0.5;日本\n2.5;2;1.5;3,4\n")
    assert load_results(".")[["r", "k"]].to_numpy().tolist() == [[1.5, "日本"], [2.5, "3,4"]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["é", "5 €", "Größe", "ñ"])
def test_short_text_is_read_in_each_encoding(text, encoding):
    put(f"{HEADER}r,l,t,k\r\n1,2,3,{text}\r\n".encode(encoding))
    assert load_results(".", strict=True)["k"].tolist() == [text]


@pytest.mark.filterwarnings("ignore:.*(damaged row|cut short)")
def test_a_log_that_is_cut_at_any_byte_loads_and_resumes(caplog):
    notes, ends = ["é", "a\n😀,\nb", "日"], []
    writer = ResultsWriter("whole/0", extra_keys=["note"])
    for t, note in enumerate(notes):
        writer.write_row({"r": 1.5, "l": 2, "t": t, "note": note})
        ends.append(os.path.getsize(writer.path) - len("\r\n"))
    writer.close()
    whole = Path(writer.path).read_bytes()
    for size in [0, *range(whole.index(b"\n"), len(whole))]:
        put(whole[:size])
        kept = [note for note, end in zip(notes, ends, strict=True) if end <= size]
        assert list(load_results(".").get("note", ())) == kept
        with closing(ResultsWriter("0", extra_keys=["note"], override_existing=False)) as writer:
            writer.write_row({"r": 1.5, "l": 2, "t": 9, "note": "ß"})
        assert load_results(".", strict=True)["note"].tolist() == [*kept, "ß"]
    assert not caplog.records


@pytest.mark.parametrize("ending", ["\r\n", "\n"])
def test_resuming_keeps_the_rows_after_a_stray_quote(ending):
    log = LOG.replace("-2.25", '"1,2,3\r\n-2.25').replace("\r\n", ending)
    put(log)
    with closing(ResultsWriter("0", override_existing=False)) as writer:
        assert writer.elapsed == 2.5
    assert Path(writer.path).read_bytes() == log.encode()


def test_a_space_after_each_comma_is_not_part_of_the_value():
    put(HEADER + "r, l, t, won, note\n1, 2, 3, False, x\n")
    assert load_results(".")[["won", "note"]].to_numpy().tolist() == [[False, "x"]]


def test_a_keyword_in_capitals_stays_itself():
    put(HEADER + "r,l,t,T\n1,2,3,4\n")
    assert load_results(".")[["t", "T"]].to_numpy().tolist() == [[3, 4]]


@pytest.mark.parametrize("log", ["1,2,3\n" + LOG, HEADER + "1,2,3\n" + BODY])
def test_an_episode_is_not_passed_over_as_a_title(log):
    put(log)
    with pytest.raises(LoadMonitorResultsError, match=r"line [12] .*1,2,3"):
        rows()


def test_odd_files_among_good_ones():
    put(LOG)
    put("", "1.monitor.csv")
    put(HEADER.replace("100", "1") + "r,l,t\n", "2.monitor.csv")
    put(HEADER.replace("100", "101") + "r,l,t\n9,9,0\n", "3.monitor.csv")
    assert rows(strict=True) == [ROWS[0], [9, 9, 1], *ROWS[1:]]
    put("mass1,mass2\n1,2\n", "mass_monitor.csv")
    with pytest.warns(UserWarning, match="mass_monitor.csv was not read"):
        assert len(rows()) == 4
    for path in ("mass_monitor.csv", "absent", TESTS / "light"):
        with pytest.raises(LoadMonitorResultsError, match=os.path.basename(path)):
            load_results(path)
    for path in ("1.monitor.csv", "2.monitor.csv"):
        assert [kind.kind for kind in load_results(path).dtypes] == list("ifif")


@pytest.mark.parametrize("form", ["fixture", "semicolons", "json", "windows"])
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.sweep
def test_fuzzed_logs_load_or_raise_the_named_error(form):
    fixture = (TESTS / "fixtures/1.monitor.csv").read_bytes()
    original, rng, counts = (
        fixture if form == "fixture" else FORMS[form].encode(),
        random.Random(0),
        set(),
    )
    for _ in range(700):
        put(mutated(original, rng))
        try:
            frame = load_results(".")
        except LoadMonitorResultsError:
            continue
        assert [frame[name].dtype.kind in "if" for name in "rlt"] == [True] * 3
        assert frame["t"].is_monotonic_increasing
        counts.add(len(frame))
    assert {2, 3} <= counts
