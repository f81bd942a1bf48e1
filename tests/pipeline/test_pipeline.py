"""Streaming through segments: order, bounds, and what happens when something goes wrong."""

import gc
import json
import os
import shutil
import signal
import subprocess
import threading
import tracemalloc

import numpy as np
import pytest

import edgewise
from edgewise import EdgewiseError, Pipeline
from edgewise.pipeline import StageError, runners

from support.runtimes import litert_runs
from support.splits import dense_chain
from support.systems import posix_only

FEEDS = [[np.random.default_rng(seed).normal(size=(1, 8)).astype(np.float32)] for seed in range(20)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Three stages, with a tensor that skips the second."""
    path = dense_chain(tmp_path_factory.mktemp("pipeline") / "net.tflite", skip=True)
    result = edgewise.split(path, "tflm-host", output=path.with_name("parts"), at=["layer0", "layer2"])
    return result.manifest, litert_runs(path.read_bytes(), FEEDS)


@pytest.fixture
def copy(made, tmp_path):
    return shutil.copytree(made[0].parent, tmp_path / "parts")


def assert_results(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def intercept(monkeypatch, action):
    """Calls `action(stage, input number)` on each stage's own thread, before its work."""
    run, counts = runners.Runner.run, {}

    def intercepted(self, *packets):
        counts[self] = counts.get(self, -1) + 1
        action(self._number, counts[self])
        return run(self, *packets)

    monkeypatch.setattr(runners.Runner, "run", intercepted)


@pytest.mark.parametrize("runtime", ["engine", "litert"])
def test_results_come_in_order_even_from_a_buffer_that_is_filled_again(made, runtime):
    buffer = np.zeros((1, 8), np.float32)

    def frames():
        for (frame,) in FEEDS:
            buffer[...] = frame
            yield {"x": buffer}

    with Pipeline(made[0].parent, runtime=runtime) as pipeline:
        assert_results(list(pipeline.stream(frames())), made[1])
        assert [(stage.inputs, stage.busy_ms > 0) for stage in pipeline.stages] == [(20, True)] * 3
    assert not any(thread.name.startswith("edgewise-stage") for thread in threading.enumerate())


def test_all_stages_work_at_once_and_no_more_is_read_than_the_queues_hold(made, monkeypatch):
    meeting, read = threading.Barrier(3, timeout=30), []
    intercept(monkeypatch, lambda stage, number: stage + number == 2 and meeting.wait())
    with Pipeline(made[0]) as pipeline:
        for delivered, _ in enumerate(pipeline.stream(read.append(feed) or feed for feed in FEEDS)):
            assert len(read) - delivered <= pipeline.capacity == 6


def test_one_thread_pushes_while_another_pops(made):
    with Pipeline(made[0]) as pipeline:
        (pusher := threading.Thread(target=lambda: [pipeline.push(feed) for feed in FEEDS])).start()
        assert_results([pipeline.pop() for _ in FEEDS], made[1])
        pusher.join()


@pytest.mark.parametrize("fault", [MemoryError(), SystemExit(0), RuntimeError("the device is gone")])
def test_a_stage_that_fails_is_named_after_the_results_before_it(made, monkeypatch, fault):
    def fail(stage, number):
        if (stage, number) == (1, 7):
            raise fault

    intercept(monkeypatch, fail)
    results, pipeline = [], Pipeline(made[0])
    for feeds in (FEEDS, FEEDS[:1]):
        with pytest.raises(StageError, match=r"stage 1 \(net_segment_1_of_3.tflite\) failed on input 7: \w"):
            results.extend(pipeline.stream(feeds))
    assert_results(results, made[1][:7])


def test_a_bad_feed_or_an_abandoned_stream_leaves_the_pipeline_in_step(made):
    results = []
    with Pipeline(made[0]) as pipeline:
        with pytest.raises(EdgewiseError, match="input 'x' is 1x8, but the array is 3"):
            results.extend(pipeline.stream([*FEEDS[:4], [np.zeros(3, np.float32)]]))
        assert_results(results, made[1][:4])
        next(pipeline.stream(FEEDS))
        assert_results(pipeline.run(FEEDS[9]), made[1][9])
    with pytest.raises(EdgewiseError, match="closed"):
        pipeline.pop()


def test_nothing_is_kept_for_an_input_that_has_been_delivered(made):
    def held_after(count):
        sum(1 for _ in pipeline.stream(FEEDS[0] for _ in range(count)))
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    with Pipeline(made[0]) as pipeline:
        tracemalloc.start()
        try:
            before = held_after(20)
            assert held_after(400) - before < 8_000  # one float for each would be 13,000 B
        finally:
            tracemalloc.stop()


DELEGATE = """
#include <stdio.h>
static int prepare(void *context, void *self) { return printf("prepared\\n") < 0 || fflush(stdout); }
static void *delegate[16] = {0, prepare};
void *tflite_plugin_create_delegate(char **keys, char **values, size_t count, void *report) {
    while (count--) printf("%s=%s ", keys[count], values[count]);
    return delegate;
}
void tflite_plugin_destroy_delegate(void *self) {}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_corals_delegate_gets_the_compiled_files_and_a_tpu_for_each(made, copy, capfd):
    """With a stand-in for the library, which takes no operator."""
    library = str(copy / "libedgetpu.so.1")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=DELEGATE.encode(), check=True)
    with pytest.raises(EdgewiseError, match=r"0_of_3_edgetpu.tflite: no such file; run the edgetpu_compiler"):
        Pipeline(copy, delegate=library)
    with pytest.raises(StageError, match=r"stage 0 .* could not start: the delegate did not load"):
        Pipeline(copy, delegate=str(copy / "absent.so"))
    for file in list(copy.glob("*.tflite")):
        shutil.copy(file, file.with_stem(f"{file.stem}_edgetpu"))
    (copy / "net_segment_1_of_3.tflite").unlink()
    with Pipeline(copy, delegate=library) as pipeline:
        assert_results(pipeline.run(FEEDS[0]), made[1][0])
    assert capfd.readouterr().out.splitlines() == [f"device=:{i} prepared" for i in range(3)]


@posix_only
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
@pytest.mark.parametrize("place", ["return printf", "while (count--)"], ids=["as it prepares", "as it is made"])
def test_a_delegate_that_crashes_is_an_error_and_this_process_lives(place, copy):
    library, source = str(copy / "other.so"), DELEGATE.replace(place, f"*(volatile int *)0 = 0; {place}")
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source.encode(), check=True)
    with pytest.raises(StageError, match=r"other.so crashed in a trial run \(Segmentation fault.*for LiteRT 2"):
        Pipeline(copy, delegate=library)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda m: m.update(version=2), "version 1 only"),
        (lambda m: m.update(segments=[]), "damaged"),
        (lambda m: m["segments"].pop(1), "reads 'layer2', which no earlier segment gives"),
        (lambda m: m["segments"][1].update(file="../net.tflite"), "not a file name in the manifest's folder"),
        (
            lambda m: m["segments"][1].update(file="gone.tflite"),
            r"stage 1 \(gone.tflite\) could not start: no such file",
        ),
        (lambda m: m["segments"][1].update(file="net_segment_0_of_3.tflite"), "not those that the manifest lists"),
    ],
)
def test_a_damaged_manifest_gets_its_cause(copy, damage, cause):
    damage(document := json.loads((copy / "manifest.json").read_text()))
    (copy / "manifest.json").write_text(json.dumps(document))
    with pytest.raises(EdgewiseError, match=cause):
        Pipeline(copy)


def test_run_takes_a_batch_a_stack_or_a_folder(made, tmp_path):
    batch, expected = np.concatenate([x for (x,) in FEEDS]), np.concatenate([y for (y,) in made[1]])
    for number, (x,) in enumerate(FEEDS):
        np.save(tmp_path / f"{number:02}.npy", x)
    (tmp_path / ".DS_Store").write_text("litter")
    for inputs, shape in (([batch], (20, 8)), ([batch[:, None]], (20, 1, 8)), (tmp_path, (20, 8))):
        result = edgewise.run(made[0], inputs)
        assert result.throughput.inputs == 20 and result.outputs[0].array.shape == shape
        assert_results(result.outputs[0].array.reshape(20, 8), expected)
    (tmp_path / "07.npy").write_text("not an array")
    with pytest.raises(EdgewiseError, match=r"07\.npy: "):
        edgewise.run(made[0], tmp_path)


def test_on_ray_results_are_in_order_nothing_leaves_loopback_and_a_killed_stage_is_named(made):
    ray = pytest.importorskip("ray")
    import psutil  # which Ray brings

    with Pipeline(made[0], runtime="litert", cluster="local") as pipeline:
        assert_results(list(pipeline.stream(FEEDS)), made[1])
        children = [each for each in psutil.Process().children(recursive=True) if each.status() != "zombie"]
        ends = [
            end.ip for each in children for link in each.net_connections() for end in (link.laddr, link.raddr) if end
        ]
        assert ends and set(ends) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert not any(word.endswith("dashboard.py") for each in children for word in each.cmdline())
        os.kill(ray.get(pipeline._stages[1].actor.__ray_call__.remote(lambda _: os.getpid())), signal.SIGKILL)
        with pytest.raises(StageError, match=r"stage 1 \(net_segment_1_of_3.tflite\) failed on input 20: .* killed"):
            list(pipeline.stream(FEEDS))
    assert not ray.is_initialized()
