"""Reports of saved results: what is read, how it is shown, and what counts as a regression."""

import codecs
import csv
import io
import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from models import COMMAND

from tvmbench import InputError, make_report
from tvmbench.bench import statistics
from tvmbench.bench.result import Machine, Result, Row
from tvmbench.report import names, scaling, speedups
from tvmbench.report.entries import Host, Times
from tvmbench.report.reading import SavedRow

MACHINE = Machine(
    cpu="Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz (family 6, model 85)",
    isa="avx512",
    cpus=4,
    memory_gb=8,
    system="Linux",
    python="3.11",
    tvmbench="0.1.0",
    libraries={"numpy": "2.9.9"},
)


def row(engine="tvm", ms=10.0, network="net", batch=1, **fields):
    samples = (ms * np.array([1, 1.01, 0.99, 1.02, 0.98] * 2)).tolist()
    usual = {"threads": 2, "median_ms": ms, "samples_ms": samples}
    usual["input_shapes"] = {"x": (batch, 3, 8, 8)}
    return Row(network=network, engine=engine, batch=batch, **usual | fields)


def timed(samples):
    return row(median_ms=np.median(samples), samples_ms=list(samples))


@pytest.fixture
def save(tmp_path):
    def write(name, *rows, day=1, machine=MACHINE):
        time = f"2026-03-{day:02}T12:00:00Z"
        Result(machine=machine, results=rows, time=time, path=tmp_path / name).save()
        return tmp_path / name

    return write


def torch7(path, gpu="TITAN X", cudnn=5105, batch=16, scale=1):
    forward, backward = scale * np.array([[0.001, 0.001, 0.004], [0.010, 0.012, 0.014]])
    options = {"model_t7": "models/vgg16/vgg16.t7", "image_height": 32, "image_width": 48}
    run = {
        "opt": options | {"batch_size": batch},
        "gpu_name": gpu,
        "cudnn_version": cudnn,
        "forward_times": list(forward),
        "backward_times": list(backward),
        "total_times": list(forward + backward),
    }
    path.write_text(json.dumps(run))
    return path


class Page(HTMLParser):
    """A page's tags, attributes, pieces of text, and tables as lists of dictionaries."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts, self._grids, self._in_cell = [], [], [], [], False
        self.feed(html)
        self.tables = [[dict(zip(g[0], r, strict=True)) for r in g[1:]] for g in self._grids]

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes
        if tag == "table":
            self._grids.append([])
        elif tag == "tr":
            self._grids[-1].append([])
        elif tag in ("td", "th"):
            self._grids[-1][-1].append("")
            self._in_cell = True

    def handle_endtag(self, tag):
        self._in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.texts.append(data.strip())
        if self._in_cell:
            self._grids[-1][-1][-1] += data


def shown(*paths, **options):
    markdown = make_report(paths, **options).render("markdown")
    return Page(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))


def cells(table, *headings):
    return [tuple(each[heading] for heading in headings) for each in table]


def command(*arguments):
    words = [*COMMAND, "report", *map(str, arguments)]
    return subprocess.run(words, capture_output=True, text=True, timeout=120)


def test_the_reader_asks_only_for_fields_that_results_have():
    assert set(SavedRow.__struct_fields__) <= set(Row.model_fields)
    assert set(Host.__struct_fields__) <= set(Machine.model_fields)


@pytest.mark.parametrize("count", [1, 2, 7, 200])
def test_the_quick_statistics_are_numpys(count):
    samples = np.random.default_rng(count).lognormal(size=count)
    times = Times.of(samples)
    ranks = [times.min, times.median, times.p90, times.p99, times.max]
    assert ranks == pytest.approx(np.percentile(samples, [0, 50, 90, 99, 100]))
    assert (times.mean, times.std) == pytest.approx((samples.mean(), samples.std()))
    assert times.spread == pytest.approx(statistics.spread(samples))


def test_a_table_for_each_network_size_and_mode_comes_fastest_first(save, tmp_path):
    save("a/1.json", row("torch", 30, version="2.1, channels last"), row("new-engine", 20))
    save("b/c/2.JSON", row("mnn", 1, status="wrong", reason="far off"), row(ms=9), row(batch=8))
    save("3.json", row(mode="train", forward_ms=3, backward_ms=6), row(network="a-net"))
    page = shown(tmp_path)
    assert [text for text in page.texts if "(input" in text] == [
        "a-net (input 1x3x8x8, batch 1, inference)",
        "net (input 1x3x8x8, batch 1, inference)",
        "net (input 8x3x8x8, batch 8, inference)",
        "net (input 1x3x8x8, batch 1, training)",
    ]
    assert cells(page.tables[1], "Engine", "Version", "Median ms", "TVM's speed-up", "Note") == [
        ("TVM", "", "9.00", "", ""),
        ("new-engine", "", "20.00", "2.22x", ""),
        ("PyTorch", "2.1", "30.00", "3.33x", ""),
        ("MNN", "", "", "", "wrong"),
    ]
    assert {"MNN, wrong: far off", "Intel Xeon Gold 6148, float32, 2 threads"} <= set(page.texts)
    assert cells(page.tables[3], "Forward ms", "Backward ms", "Total ms") == [
        ("3.00", "6.00", "10.00")
    ]


def test_std_shows_and_ranks_by_the_mean(save):
    path = save("r.json", timed([1, 1, 10]), row("torch", 2, samples_ms=[2, 2]))
    assert cells(shown(path).tables[0], "Median ms") == [("1.00",), ("2.00",)]
    assert cells(shown(path, std=True).tables[0], "Mean ± std ms") == [
        ("2.00 ± 0.00",),
        ("4.00 ± 4.24",),
    ]


@pytest.mark.parametrize(
    ("field", "heading", "expected"),
    [
        ({"dtype": "float16"}, "Precision", ["float32", "float16"]),
        ({"threads": 1}, "Threads", ["2", "1"]),
        ({"streams": 4}, "Streams", ["1", "4"]),
        ({"end_to_end": True}, "Scope", ["on device", "with copies"]),
    ],
)
def test_unlike_rows_say_so_and_get_no_speedup(save, field, heading, expected):
    page = shown(save("r.json", row(), row("torch", 20, tvm_speedup={"value": 2}, **field)))
    assert [each[heading] for each in page.tables[0]] == expected
    assert "TVM's speed-up" not in page.tables[0][0]
    assert f"Rows differ in {heading.lower()}. Compare only those that agree." in page.texts


def test_repeated_runs_keep_their_rows_and_a_file_counts_once(save, tmp_path):
    first = save("1.json", row(ms=11), day=1)
    save("2.json", row(ms=10), day=2)
    (tmp_path / "latest.json").symlink_to(first)
    (tmp_path / "loop").symlink_to(tmp_path)
    assert cells(shown(tmp_path, first).tables[0], "Median ms", "Run") == [
        ("10.00", "2026-03-02 12:00:00"),
        ("11.00", "2026-03-01 12:00:00"),
    ]


def test_cnn_benchmarks_files_show_their_means(tmp_path):
    torch7(tmp_path / "1.json", "cpu", "none", scale=100)
    torch7(tmp_path / "2.json")
    torch7(tmp_path / "3.json", batch=32)
    headings = "Device", "cuDNN", "Forward ms", "Backward ms", "Total ms"
    page = shown(tmp_path)
    assert "vgg16 (input 16x3x32x48, batch 16, training)" in page.texts
    assert len(page.tables) == 2
    assert cells(page.tables[0], *headings) == [
        ("Pascal Titan X", "5.1.05", "2.00", "12.00", "14.00"),
        ("CPU: Dual Xeon E5-2630 v3", "None", "200.00", "1200.00", "1400.00"),
    ]
    with_std = cells(shown(tmp_path, std=True).tables[0], *headings)
    assert with_std[0][2:] == ("2.00 ± 1.41", "12.00 ± 1.63", "14.00 ± 2.94")


@pytest.mark.parametrize(
    ("device", "name"),
    [
        ("NVIDIA GeForce RTX 4090", "RTX 4090"),
        ("GeForce GTX TITAN X", "Maxwell Titan X"),
        ("Tesla V100-SXM2-16GB", "Tesla V100"),
        ("AMD EPYC 7763 64-Core Processor (family 25, model 1)", "AMD EPYC 7763"),
        ("AMD EPYC (family 26, model 2)", "AMD EPYC (family 26, model 2)"),
    ],
)
def test_devices_get_friendly_names(device, name):
    assert names.friendly(device) == name


def test_two_devices_never_share_a_name(save):
    gpus = ["Tesla V100-SXM2-16GB", "Tesla V100-PCIE-32GB"]
    path = save("r.json", *(row(target="cuda", device=gpu) for gpu in gpus))
    assert [each["Device"] for each in shown(path).tables[0]] == gpus


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"format": 1, "resu', "not whole JSON"),
        (b"", "not whole JSON"),
        ("{}".encode("utf-16"), "UTF-8"),
        (b'{"name": "other"}', "not a result"),
        (b'{"format": 2, "results": []}', "newer tvmbench"),
        (b'{"results": [{"network": "n", "engine": "e", "samples_ms": [-1]}]}', "samples_ms"),
        (b'{"total_times": [1]}', "opt"),
    ],
)
def test_an_unreadable_file_is_named_and_the_rest_reported(save, tmp_path, content, cause):
    bad = tmp_path / "bad.json"
    bad.write_bytes(content)
    with pytest.raises(InputError, match=f"bad.json: .*{cause}"):
        make_report(tmp_path)
    save("good.json", row())
    for other in ("result.csv", "suite.log", ".draft-1-r.json"):
        (tmp_path / other).write_text("passed over")
    report = make_report(tmp_path)
    assert [each.file for each in report.unreadable] == [str(bad)]
    assert [entry.ms for entry in report.entries] == [10]


def test_a_file_with_a_bom_and_few_fields_is_read(tmp_path):
    rows = [{"network": "n", "engine": "tvm", "samples_ms": [1, 2, 6]}]
    text = json.dumps({"format": 1, "machine": {}, "results": rows}, indent=1)
    (tmp_path / "r.json").write_bytes(codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode())
    assert Page(make_report(tmp_path).render("html")).tables[0][0]["Median ms"] == "2.00"


def test_a_typed_row_meets_its_like(save):
    path = save("r.json", row("TVM ", dtype="FP16", target="CPU"), row("mnn", 20, dtype="float16"))
    path.write_text(path.read_text().replace('"ok"', '"OK"'))
    assert cells(shown(path).tables[0], "TVM's speed-up") == [("",), ("2.00x",)]


def test_a_time_too_small_to_divide_by_is_none(save):
    report = make_report(save("r.json", row(ms=1e-320), row("mnn")))
    assert [(entry.engine, bool(entry.total)) for entry in report.entries] == [
        ("mnn", True),
        ("tvm", False),
    ]


def test_with_no_path_it_reads_the_users_results():
    with pytest.raises(InputError, match="tvmbench compare"):
        make_report()
    Result(machine=MACHINE, results=[row(network="mine")]).save()
    assert [entry.network for entry in make_report().entries] == ["mine"]


ODD_NAMES = [
    '<script>alert("x")</script> &amp;',
    "a|b *c* _d_ `e` ~~f~~ \\",
    "![a](http://example.invalid/a) #",
    "=SUM(A1), +1",
    "- $x^$ {{ 1 }} [red] 网络",
    "1. @someone",
]


def named(save, name):
    machine = MACHINE.model_copy(update={"cpu": name, "libraries": {name: name}})
    odd = {"network": name, "version": "1", "reason": name, "note": name}
    rows = [row(engine, batch=b, **odd) for engine in ("tvm", name) for b in (1, 2)]
    return save("r.json", *rows, machine=machine)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_stay_text_in_markdown_and_csv(save, name):
    path = named(save, name)
    page = shown(path)
    assert set(page.tags) == {"h2", "p", "table", "thead", "tbody", "tr", "th", "td", "ul", "li"}
    assert page.tags.count("ul") == len(page.tables)
    assert page.tables[0][1]["Engine"] == name
    assert {f"{name}: {name}", f"{name}, float32, 2 threads"} <= set(page.texts)
    record = list(csv.DictReader(io.StringIO(make_report(path).render("csv"))))[1]
    inert = "'" + name if name[0] in "=-" else name
    assert {record[key] for key in ("network", "engine", "device", "reason")} == {inert}


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", [ODD_NAMES[0], ODD_NAMES[4]])
def test_names_stay_text_in_the_page_and_its_charts(save, name):
    report = make_report(named(save, name))
    page = Page(report.render("html"))
    assert page.tags == Page(make_report(named(save, "plain")).render("html")).tags
    assert page.tables[0][1]["Engine"] == name
    chart = set(ElementTree.fromstring(report.render("svg")).itertext())
    assert {f"vs {name}", "1.00\N{MULTIPLICATION SIGN}*"} <= chart  # the star is for its note


@pytest.mark.parametrize("format", ["table", "markdown", "csv"])
def test_control_characters_never_reach_the_terminal(save, format):
    plain = make_report(named(save, "plain")).render(format)
    text = make_report(named(save, "a\x1b[2J\r\nb\u202e")).render(format)
    assert text.replace("\n", "").isprintable()
    assert text.count("\n") == plain.count("\n")


def test_records_carry_the_figures_unrounded(save):
    report = make_report(save("r.json", row(ms=1.23456), row("torch", 2.46912, noisy=True)))
    record = json.loads(report.render("json"))["rows"][1]
    assert (record["median_ms"], record["tvm_speedup"], record["noisy"]) == (2.46912, 2, True)
    assert record["mean_ms"] == pytest.approx(2.46912)
    assert (record["min_ms"], record["max_ms"]) == pytest.approx((2.46912 * 0.98, 2.46912 * 1.02))
    line = list(csv.DictReader(io.StringIO(report.render("csv"))))[1]
    assert line == {key: "" if value is None else str(value) for key, value in record.items()}


@pytest.mark.parametrize(
    ("now", "threshold", "verdict"),
    [
        (row(ms=12), None, "regression"),
        (row(ms=12), 25, "slower"),
        (row(ms=10.4), None, "slower"),
        (row(ms=10.02), 0, "same"),
        (row(ms=8), None, "faster"),
        (timed([5, 6, 7, 8, 11, 12, 15, 16, 17, 18]), None, "same"),
        (timed([9] * 400 + [11] * 600), None, "same"),  # one shift in the machine, many samples
        (timed([20]), None, "regression"),
        (timed([10.4]), None, "same"),
        (row(status="wrong"), None, "regression"),
        (row(status="failed", input_shapes={}), None, "regression"),
    ],
)
def test_changes_since_a_baseline(save, now, threshold, verdict):
    report = make_report(
        save("new.json", now), baseline=save("old.json", row()), threshold=threshold
    )
    assert report.entries[0].change.verdict == verdict
    assert len(report.regressions) == (verdict == "regression")


def test_noise_alone_is_rarely_significant(save):
    random = np.random.default_rng(0)

    def run(name):
        # Each round has a level of its own.
        rounds = random.normal(10, 0.3, (200, 10, 1)) + random.normal(0, 0.05, (200, 10, 20))
        rows = [timed(samples.ravel()) for samples in rounds]
        return save(name, *(r.model_copy(update={"network": str(n)}) for n, r in enumerate(rows)))

    comparison = make_report(run("new.json"), baseline=run("old.json")).comparison
    assert len(comparison.having("same")) >= 180


def test_only_the_newest_like_runs_are_compared(save, tmp_path):
    save("old/b.json", row(ms=50), row("mnn"), day=1)
    save("old/a.json", row(ms=10), day=2)
    save("new/b.json", row(ms=30), day=3)
    save("new/a.json", row(ms=8), row(ms=99, threads=1), day=4)
    page = shown(tmp_path / "new", baseline=tmp_path / "old")
    assert [each["Change"] for each in page.tables[0]] == ["-20.0% faster", "", "new"]
    assert "Against the baseline: 0 regressions past 5%, 1 faster, 1 not run again." in page.texts
    assert make_report(tmp_path, baseline=tmp_path).regressions == []


def test_a_baseline_that_matches_nothing_is_refused(save):
    old = save("old.json", row(device="Another CPU"))
    with pytest.raises(InputError, match=r"baseline has net in TVM \(Another CPU"):
        make_report(save("new.json", row()), baseline=old)


def test_speedups_keep_an_interval_only_from_the_same_rounds(save, tmp_path):
    tie = {"value": 1.01, "low": 0.9, "high": 1.1}
    save("1.json", row(), row("torch", 10.1, tvm_speedup=tie), row("torch", 40, network="b"))
    save("2.json", row(ms=5), row(network="b"), row("mnn", 20, tvm_speedup=tie), day=2)
    (panel,) = speedups.panels(make_report(tmp_path).entries)
    torch, mnn = panel.columns["PyTorch"], panel.columns["MNN"]
    assert torch["net"].is_tie
    assert (torch["b"].value, mnn["net"].value, mnn["net"].low) == (4, 4, None)
    assert (panel.mean("PyTorch"), panel.wins("PyTorch")) == (pytest.approx(4.04**0.5), 1)


def test_devices_are_charted_by_their_best_libraries(tmp_path):
    torch7(tmp_path / "1.json", "cpu", "none", scale=100)
    torch7(tmp_path / "2.json", scale=2)
    torch7(tmp_path / "3.json", cudnn="none", scale=10)
    (panel,) = speedups.panels(make_report(tmp_path).entries)
    assert panel.columns["Pascal Titan X"]["vgg16"].value == pytest.approx(50)


def test_a_sweep_holds_all_else_equal(save):
    rows = row(), row(ms=40, batch=8), row(ms=20, threads=1), row(ms=1, batch=4, dtype="float16")
    sweeps = scaling.sweeps(make_report(save("r.json", *rows)).entries)
    assert {sweep.axis: sweep.lines for sweep in sweeps} == {
        "batch": {"TVM": {1: 100, 8: 200}},
        "threads": {"TVM": {1: 50, 2: 100}},
    }


@pytest.mark.slow
def test_the_page_has_its_charts_and_fetches_nothing(save):
    rows = [row(e, ms * b, batch=b) for e, ms in (("tvm", 1), ("torch", 30)) for b in (1, 8)]
    html = make_report(save("r.json", *rows, row(threads=1), row("mnn", status="failed"))).render(
        "html"
    )
    page = Page(html)
    assert page.tags.count("svg") == 6  # two each of speed-ups, sweeps and distributions
    assert {"30.0\N{MULTIPLICATION SIGN}", "by batch", "by threads", "2.9.9"} <= set(page.texts)
    assert cells(page.tables[1], "Engine", "Median ms") == [("TVM", "8.00"), ("PyTorch", "240.00")]
    assert all(value[0] == "#" for key, value in page.attributes if key.endswith(("href", "src")))
    assert not re.search(r"<script|@import|url\((?!#)|https?:", html)


def test_bad_requests_are_refused_and_lose_nothing(save, tmp_path):
    path = save("r.json", row())
    before = path.read_bytes()
    for attempt, message in [
        (lambda: make_report(tmp_path / "absent"), "no file or folder"),
        (lambda: make_report(path, threshold=1), "needs a --baseline"),
        (lambda: make_report(path, baseline=path, threshold=float("nan")), "percentage"),
        (lambda: make_report(path).render("pdf"), "formats are table"),
        (lambda: make_report(path).save(tmp_path), "is a folder"),
        (lambda: make_report(tmp_path).save(path), "one of the results"),
        (lambda: make_report(path).save(tmp_path / "chart.svg"), "no speed-up"),
    ]:
        with pytest.raises(InputError, match=message):
            attempt()
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


@pytest.mark.slow
def test_the_command_writes_its_report_and_exits_1_on_a_regression(save, tmp_path):
    old, new, out = save("old.json", row()), save("new/r.json", row(ms=12)), tmp_path / "a/r.md"
    (new.parent / "torn.json").write_text("{")
    done = command(new.parent, "--baseline", old, "-o", out, "--json")
    assert done.returncode == 1
    assert json.loads(done.stdout)["baseline"]["regressions"] == 1
    assert re.search(r"torn\.json.*net in TVM.*\+20\.0% REGRESSION", done.stderr, re.DOTALL)
    assert "| +20.0% REGRESSION |" in out.read_text()

    done = command(new.parent, "--baseline", old, "--threshold", "25%")
    assert done.returncode == 0
    assert re.search(r"TVM +12\.00 .* \+20\.0% slower", done.stdout)
    assert command(new, "--json", "--format", "csv").returncode == 2


@pytest.mark.slow
def test_tables_load_no_heavy_library(save):
    path = str(save("r.json", row()))
    script = f"import sys, tvmbench; str(tvmbench.make_report({path!r})); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"matplotlib", "jinja2", "scipy", "tvm", "torch"}.isdisjoint(loaded)
