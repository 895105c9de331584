"""Learning curves: their numbers, their labels and their files."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pandas
import pytest
from matplotlib import pyplot
from scipy import stats
from stable_baselines3.common import results_plotter as sb3_plotter

import fastwrap
from fastwrap import plot_results, results_plotter
from fastwrap._cli.main import main
from fastwrap._logs.curves import student_t_95

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def log(folder, returns, length=10, **header):
    with closing(fastwrap.ResultsWriter(f"{folder}/0", header)) as writer:
        for t, total in enumerate(returns):
            writer.write_row({"r": total, "l": length, "t": t})


def drawn(*arguments, **options):
    (axes,) = plot_results(*arguments, **options).axes
    return axes


def legend(axes):
    return [text.get_text() for text in axes.get_legend().get_texts()]


def test_single_runs():
    log("a", [1.5, -2.25, 3])
    log("a/evaluation", [100])
    log("b", range(5000))
    axes = drawn(["a", "b"], window=2)
    assert legend(axes) == ["a", "b"]
    assert axes.lines[0].get_xydata().tolist() == [[10, 1.5], [20, -0.375], [30, 0.375]]
    assert len(axes.lines[1].get_xdata()) == 2000
    assert drawn("b", 25).lines[0].get_xdata().tolist() == [10, 20]


def test_the_mean_over_seeds_and_its_interval():
    rng, lengths = np.random.default_rng(0), [10, 15, 7]
    runs = [rng.normal(size=1000 // length) for length in lengths]
    for seed, returns in enumerate(runs):
        log(f"ppo/{seed}", returns, lengths[seed])
    Path("ppo/checkpoints").mkdir()
    log("ppo/earlier-logs-1", [1e6] * 100)
    axes = drawn("ppo", window=5, csv_output="out/curves.csv")
    table = pandas.read_csv("out/curves.csv")
    assert legend(axes) == ["ppo (3 seeds)"]
    assert table["timesteps"].iloc[[0, -1]].tolist() == [15, 990]
    assert np.allclose(axes.lines[0].get_xydata(), table[["timesteps", "mean"]])
    for row in table.iloc[::25].itertuples():
        seeds = [
            r[: int(row.timesteps // n)][-5:].mean() for r, n in zip(runs, lengths, strict=True)
        ]
        interval = stats.t.interval(0.95, 2, np.mean(seeds), stats.sem(seeds))
        assert np.allclose([row.mean, row.low, row.high], [np.mean(seeds), *interval], atol=1e-4)
        assert (row.label, row.seeds, row.band) == ("ppo", 3, "confidence")


@pytest.mark.parametrize("degrees", [1, 2, 4, 9, 99, 999])
def test_students_t(degrees):
    assert student_t_95(degrees) == pytest.approx(stats.t.ppf(0.975, degrees), rel=1e-5)


def test_the_mean_stops_with_the_shortest_seed():
    log("a/short", [0] * 5)
    log("a/long", [10] * 20)
    with pytest.warns(UserWarning, match="short ends at 50, and another seed at 200"):
        mean, tail = drawn("a").lines
    assert (mean.get_xdata()[-1], set(mean.get_ydata())) == (50, {5})
    assert tail.get_xydata()[[0, -1]].tolist() == [[50, 10], [200, 10]]
    axes = drawn("a", x_max=40)
    assert ([line.get_xdata()[-1] for line in axes.lines], axes.get_xlim()) == ([40], (0, 40))


def test_seeds_that_never_overlap_have_no_mean():
    log("a/0", [1], 10)
    log("a/1", [2, 2], 100)
    with pytest.warns(UserWarning, match="ends at 10,"):
        assert [line.get_xdata().tolist() for line in drawn("a").lines] == [[], [100, 200]]


def test_an_empty_seed_is_left_out_and_one_seed_has_no_interval():
    log("a/0", [1, 3])
    log("a/1", [])
    with pytest.warns(UserWarning, match="1 is left out"):
        axes = drawn("a", csv_output="a.csv")
    assert legend(axes) == ["a (1 seed)"]
    assert Path("a.csv").read_text().splitlines()[-1] == "a,20.0,2.0,,,1,confidence"


def test_labels_and_a_title():
    log("a", [1])
    log("b", [2])
    axes = drawn(["a", "b"], task_name="Pong", labels=["_é, x", "=1"], csv_output="a.csv")
    assert (legend(axes), axes.get_title()) == (["_é, x", "=1"], "Pong")
    assert pandas.read_csv("a.csv")["label"].tolist() == ["_é, x", "'=1"]
    with pytest.raises(ValueError, match="a label for each of 2"):
        plot_results(["a", "b"], labels="ab")


def test_the_axis_says_what_it_counts():
    log("frames", [1], 400, env_id="ALE/Pong-v5", l_per_step=4)
    log("steps", [1], 100, env_id="ALE/Pong-v5", l_per_step=1)
    log("unsaid", [1], 400, env_id="PongNoFrameskip-v4")
    log("other", [1], 100, env_id="CartPole-v1")
    assert drawn("frames").get_xlabel() == "emulator frames"
    assert drawn(["steps", "other"]).get_xlabel() == "timesteps"
    assert "frames or agent steps" in drawn("unsaid").get_xlabel()
    for dirs, x_axis in [("unsaid", "agent_steps"), (["steps", "unsaid"], "timesteps")]:
        with pytest.raises(ValueError, match=r"unsaid do not say.*--frame-skip"):
            drawn(dirs, x_axis=x_axis)
    for dirs, frame_skip in [(["frames", "steps", "unsaid"], 4), (["frames", "other"], None)]:
        axes = drawn(dirs, x_axis="agent_steps", frame_skip=frame_skip)
        assert axes.get_xlabel() == "agent steps"
        assert [line.get_xdata()[0] for line in axes.lines] == [100] * len(dirs)


@pytest.mark.parametrize(
    ("given", "written", "start"),
    [
        ("new/dir/x.png", "new/dir/x.png", b"\x89PNG"),
        ("noext", "noext.png", b"\x89PNG"),
        ("lr-0.001", "lr-0.001.png", b"\x89PNG"),
        ("figures/", "figures/curves.png", b"\x89PNG"),
        ("x.PDF", "x.PDF", b"%PDF"),
        ("x.svg", "x.svg", b"<?xml"),
    ],
)
def test_the_command_names_the_file_that_it_wrote(given, written, start, capsys):
    log("a", [1, 2])
    assert main(["plot", "a", "-o", given, "--x", "walltime"]) == 0
    assert capsys.readouterr().out == f"wrote {written}\n"
    assert Path(written).read_bytes().startswith(start)
    assert b"/Type3" not in Path(written).read_bytes()


@pytest.mark.parametrize("plot", [plot_results, results_plotter.plot_results])
def test_frames_and_steps_are_never_mixed(plot):
    log("frames", [1] * 9, 400, env_id="ALE/Pong-v5", l_per_step=4)
    log("steps", [1] * 9, 100, env_id="ALE/Pong-v5", l_per_step=1)
    for dirs, unit in [(["frames"], "emulator frames"), (["frames", "steps"], "agent steps")]:
        plot(dirs, 850, "timesteps", unit)
        axes = pyplot.gca()
        points = [x.get_xydata() for x in axes.lines] or [x.get_offsets() for x in axes.collections]
        assert (axes.get_xlabel(), [each[-1, 0] for each in points]) == (unit, [800] * len(dirs))
        assert len(points[0]) == (8 if len(dirs) == 2 else 2)


def test_any_column_can_be_drawn(capsys):
    rows = ["1,10,1,True,a", "1,30,2,False,b", "1,20,3,[ True],c", "1,20,4,,d", "1,20,5,0.0,e"]
    Path("monitor.csv").write_text('#{"t_start": 0}\nr,l,t,is_success,note\n' + "\n".join(rows))
    assert main(["plot", ".", "--y", "is_success", "--window", "2", "--csv", "c.csv"]) == 0
    assert pandas.read_csv("c.csv")["mean"].tolist() == [1, 0.5, 0.5, 1, 0]
    assert pyplot.gca().get_ylabel() == "is_success (mean of last 2)"
    assert drawn(".", y_axis="l", window=1).lines[0].get_ydata().tolist() == [10, 30, 20, 20, 20]
    for column, says in [("won", "only r, l, t, is_success, note"), ("note", "is not numbers")]:
        assert main(["plot", ".", "--y", column]) == 1
        assert says in capsys.readouterr().err


def test_the_commands_options():
    for seed in range(2):
        log(f"a/{seed}", range(9), 40)
    options = "--labels PPO --title T --x agent_steps --frame-skip 4 --x-max 5e1 --csv c.csv"
    assert main(["plot", "a", "--window", "1", *options.split()]) == 0
    assert pyplot.gca().get_title() == "T"
    assert Path("c.csv").read_text().splitlines()[-1] == "PPO,50.0,4.0,4.0,4.0,2,confidence"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("empty", "no finished episode"),
        ("a --x-max 1", "no finished episode to plot in a up to x = 1"),
        ("a --x-max 0", "x_max must be above zero"),
        ("a -o x.docx", "the ending of x.docx"),
    ],
)
def test_the_command_refuses(arguments, says, capsys):
    log("empty", [])
    log("a", [1])
    assert main(["plot", *arguments.split()]) == 1
    assert says in capsys.readouterr().err


def test_which_figure_is_drawn_on():
    log("a", [1])
    first, second = (plot_results("a", task_name="T") for _ in range(2))
    assert first is not second is pyplot.gcf()
    prepared = pyplot.figure("T")
    assert plot_results("a", task_name="T") is prepared


@pytest.mark.filterwarnings("ignore:Ignoring specified arguments")
def test_results_plotter_draws_as_sb3s_does(monkeypatch):
    log("a", np.random.default_rng(0).normal(size=30))
    log("b", [1, 2])
    pictures = []
    for module in (results_plotter, sb3_plotter):
        monkeypatch.setattr(module, "EPISODES_WINDOW", 5)
        module.plot_results(["a"], 250, module.X_TIMESTEPS, "T")
        module.plot_results(["a", "b"], None, module.X_EPISODES, "T")
        assert len(pyplot.gca().lines) == 2
        pyplot.savefig("out.png")
        pyplot.close("all")
        pictures.append(pyplot.imread("out.png"))
    assert np.array_equal(*pictures)
    assert fastwrap.POSSIBLE_X_AXES == sb3_plotter.POSSIBLE_X_AXES


@pytest.mark.parametrize("window", [1, 3, 6, 7])
def test_windows_are_sb3s(window):
    x, y = np.arange(6), np.arange(12.0).reshape(2, 6) ** 2
    assert np.array_equal(fastwrap.rolling_window(y, window), sb3_plotter.rolling_window(y, window))
    ours, theirs = (each.window_func(x, y[0], window, np.mean) for each in (fastwrap, sb3_plotter))
    assert np.array_equal(ours, theirs)


@pytest.mark.parametrize("deeper", [False, True])
def test_a_seed_folder_without_logs_is_named(deeper):
    log("a/0", [1])
    Path("a/1").mkdir()
    if deeper:
        log("a/1/train", [2])
    with pytest.warns(UserWarning, match="1 is left out, as .*" + "train" * deeper):
        assert legend(drawn("a")) == ["a (1 seed)"]


def test_a_stray_log_that_hides_the_seeds():
    for folder in ("a", "a/0", "a/1"):
        log(folder, [1])
    with pytest.warns(UserWarning, match=r" 0, 1 .*logs of its own"):
        assert legend(drawn("a")) == ["a"]


def test_logs_that_are_all_too_deep_and_no_folder_at_all():
    log("a/0/train", [1])
    with pytest.raises(fastwrap.LoadMonitorResultsError, match=r"<seed>.*train"):
        plot_results("a")
    with pytest.raises(ValueError, match="at least one folder"):
        plot_results([])


def test_seeds_of_different_envs():
    for seed, env_id in enumerate(["A-v0", "A-v0", "None"]):
        log(f"a/{seed}", [1], env_id=env_id)
    drawn("a")
    log("a/3", [1], env_id="B-v0")
    with pytest.raises(ValueError, match=r"not seeds of one env: .*0 has A-v0.*3 has B-v0"):
        drawn("a")
