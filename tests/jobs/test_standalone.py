"""`--standalone`, as a user meets it."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgewise
from edgewise import Builder, ops
from edgewise.aot import emulation
from edgewise.data.preprocessing import Preprocessing
from edgewise.formats.preprocessing import with_record

from support import streaming
from support.cases import build
from support.detectors import picture, write_project
from support.runtimes import micro
from support.shipping import samples
from support.standalone import STRICT, inverted_residuals, needs_cc, needs_emulator

EXPORT = "export net.tflite --standalone -o firmware -t"


@pytest.fixture(autouse=True)
def network(tmp_path):
    edgewise.save(inverted_residuals(1, size=(64, 24)), tmp_path / "net.tflite")


def run_c(folder, main, given=b""):
    head = '#include <stdio.h>\n#include <string.h>\n#include "net.h"\nstatic int32_t arena[NET_ARENA_BYTES / 4];\n'
    (folder / "main.c").write_text(f"{head}{main}\n")
    subprocess.run(
        ["cc", *STRICT, *(each.name for each in folder.glob("*.c")), "-lm", "-o", "main"], cwd=folder, check=True
    )
    return subprocess.run(["./main"], cwd=folder, input=given, capture_output=True, check=True).stdout


def test_check_fit_and_export_give_the_same_figures(command):
    checked = json.loads(command("check net.tflite -t ra8d1 --standalone --json").out)["targets"][0]
    fitted = json.loads(command("fit net.tflite -t ra8d1 --standalone -o same.tflite --json").out)["after"]
    exported = json.loads(command(f"{EXPORT} ra8d1 --json").out)
    for key in ("arena_bytes", "stack_bytes", "flash_bytes"):
        assert checked[key] == fitted[key] == exported[key]
    assert checked["ram_bytes"] == checked["arena_bytes"] + checked["stack_bytes"]
    assert checked["compiled"]["instructions"] == exported["instructions"]
    assert checked["latency_ms"] == pytest.approx(checked["compiled"]["cycles"] / 480e3, rel=1e-4)
    assert f"#define NET_ARENA_BYTES {exported['arena_bytes']}\n" in Path("firmware/net.h").read_text()


def test_the_stack_counts_in_the_verdict(command):
    least = edgewise.fit(
        "net.tflite", "rp2040", "same.tflite", standalone=True, smallest=True
    ).after.compiled.trade_offs[-1]
    assert command(f"check net.tflite -t rp2040 --standalone --ram {least.ram_bytes}").status == 0
    done = command(f"{EXPORT} rp2040 --ram {least.ram_bytes // 2}")
    assert done.status == 1 and done.out.startswith("No: it, as standalone firmware, needs") and "anyway" in done.out


def test_check_says_when_only_standalone_fits_and_its_command_works(command):
    flash = edgewise.check("net.tflite", "rp2040", standalone=True).targets[0].flash_bytes
    done = command(f"check net.tflite -t rp2040 --flash {flash}")
    assert done.status == 1 and "Compiled by `export --standalone`, it fits as it is" in done.out
    assert command(shlex.join(shlex.split(done.out.splitlines()[-1])[1:])).status == 0
    assert "standalone" not in command("check net.tflite -t rp2040 --flash 1000").out


def test_the_survey_the_page_and_a_baseline(command):
    assert "rp2040" in (survey := command("check net.tflite --standalone").out) and "edgetpu" not in survey
    Path("base.json").write_text(command("check net.tflite -t rp2040 --standalone --json").out)
    done = command("check net.tflite --standalone --against base.json --operators --html page.html")
    assert (
        done.status == 0
        and "DEPTHWISE_CONV_2D" in done.out
        and "as standalone firmware" in Path("page.html").read_text()
    )


def test_a_core_without_tuned_kernels_gets_portable_c_and_a_warning(command):
    assert "esp32 has no tuned kernels, so it gets portable C" in command(f"{EXPORT} esp32").out
    assert not [*Path("firmware").glob("*.S")]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (
            "export odd.tflite --standalone -o firmware -t rp2040",
            "operator 0 (LOCAL_RESPONSE_NORMALIZATION): the standalone",
        ),
        ("export net.tflite --portable -o firmware -t rp2040", "--portable is for standalone firmware"),
        ("export odd.tflite --standalone --feed-rows --name math -o firmware -t rp2040", "would hide the C library's"),
        (
            "export flat.tflite --standalone --feed-rows -o firmware -t rp2040",
            "needs the first input to be one picture",
        ),
        ("export net.onnx --standalone -o firmware -t rp2040", "give it to `edgewise fit --standalone` first"),
        ("check net.tflite --standalone --verify -t rp2040", "`export --standalone --verify`"),
    ],
)
def test_bad_input_is_named_before_anything_is_written(command, line, words):
    net = Builder()
    edgewise.save(net.model(net.apply(ops.Relu(), net.input((1, 9)))), "flat.tflite")
    edgewise.save(build("local_response_norm-float32", 0), "odd.tflite")
    Path("net.onnx").write_bytes(streaming.denoiser())
    done = command(line)
    assert done.status == 2 and words in done.err and not Path("firmware").exists()


def test_check_gives_a_no_for_an_operator_without_a_kernel(command):
    edgewise.save(build("local_response_norm-float32", 0), "odd.tflite")
    done = command("check odd.tflite --standalone -t rp2040 --operators --html page.html")
    assert done.status == 1 and "LOCAL_RESPONSE_NORMALIZATION" in done.out.splitlines()[0]


def test_verify_without_the_tools_says_what_to_install(command, monkeypatch):
    monkeypatch.setattr(emulation.shutil, "which", lambda _: None)
    assert "apt install gcc-arm-none-eabi" in command(f"{EXPORT} rp2040 --verify").err


def test_only_its_own_files_are_replaced(command):
    assert command("export net.tflite -t rp2040 -o firmware").status == 0
    assert command(f"{EXPORT} rp2040 --arduino").status == 0
    assert not Path("firmware/net_run.cc").exists() and Path("firmware/net_arduino/src/net_assembly.S").exists()
    Path("firmware/zephyr/mine.txt").write_text("mine")
    assert command(f"{EXPORT} rp2040 --portable --arduino").status == 0
    assert Path("firmware/zephyr/mine.txt").exists() and not [*Path("firmware").rglob("*.S")]
    assert "include(other.cmake)" in command(f"{EXPORT} rp2040 --name other").out
    Path("firmware/net.c").write_text("mine")
    assert "edgewise did not write this file" in command(f"{EXPORT} rp2040").err


@needs_emulator
def test_verify_counts_instructions_by_layer(command):
    done = command(f"{EXPORT} stm32l4r5 --smallest --verify")
    assert done.status == 0 and "Verified with Arm's GCC and QEMU's Cortex-M4" in done.out
    assert re.search(r"0 CONV_2D to \S+ +[\d,]+ +[\d.]+%", done.out)


@needs_cc
def test_the_manuals_camera_feeds_rows_and_gets_tflite_micros_answer(command):
    assert command(f"{EXPORT} esp32 --feed-rows --smallest").status == 0
    manual = (Path(__file__).parents[2] / "docs" / "standalone.md").read_text()
    example = re.findall(r"```c\n(.*?)```", manual, re.DOTALL)[1]
    camera = "static int camera_read(void *c, void *row, size_t n) { return !c && fread(row, n, 1, stdin); }\n"
    main = """int main(void) { net_reset(arena); look(NULL);
      return !fwrite(net_output(arena, 0), NET_OUTPUT_COUNT, 1, stdout); }"""
    x = np.random.default_rng(0).integers(-128, 128, edgewise.load("net.tflite").graph.inputs[0].shape, np.int8)
    assert (
        run_c(Path("firmware"), camera + example + main, x.tobytes())
        == micro(Path("net.tflite").read_bytes(), [x])[0].tobytes()
    )


@needs_cc
def test_fit_quantizes_and_the_firmware_has_the_preprocessing(command):
    net = Builder()
    y = net.layer(ops.Conv(), net.input((1, 16, 16, 3)), np.random.default_rng(0).normal(size=(4, 3, 3, 3)))
    edgewise.save(with_record(net.model(y), Preprocessing((0, 1), (0.5,) * 3, (0.25,) * 3)), "float.tflite")
    np.save("data.npy", samples(shape=(1, 16, 16, 3)))
    assert "quantizes it to int8" in command("check float.tflite -t rp2040 --standalone --ram 3000").out
    done = command("fit float.tflite -t rp2040 --standalone --ram 3000 --data data.npy -o net.tflite")
    assert done.status == 0 and "edgewise export net.tflite -t rp2040 --ram 3000 --standalone" in done.out
    assert command(f"{EXPORT} rp2040 --portable").status == 0
    main = """int main(void) { static uint8_t pixels[16 * 16 * 3]; memset(pixels, 191, sizeof pixels);
      net_preprocess(pixels, net_input(arena, 0));
      printf("%f", NET_INPUT_SCALE * (*(int8_t *)net_input(arena, 0) - NET_INPUT_ZERO_POINT));
      return (int)net_self_test(arena); }"""
    assert float(run_c(Path("firmware"), main)) == pytest.approx(1, abs=0.03)


def test_fit_repairs_a_layer_that_the_compiler_refuses(command):
    edgewise.save(build("conv-uint8", 1), "old.tflite")
    done = command("check old.tflite -t rp2040 --standalone")
    assert done.status == 1 and command(done.out.splitlines()[-1].split(maxsplit=1)[1]).status == 0


@needs_cc
def test_a_streaming_model_carries_its_state(command):
    Path("net.onnx").write_bytes(streaming.denoiser())
    flags = "--state cache_in=cache_out --state hidden_in=hidden_out"
    assert command(f"fit net.onnx -t rp2040 --standalone {flags} -o net.tflite").status == 0
    result, graph = (
        edgewise.export("net.tflite", "esp32", "firmware", standalone=True),
        edgewise.load("net.tflite").graph,
    )
    (i,), y = [i for i, x in enumerate(graph.inputs) if x.name not in result.state], graph.outputs[0]
    frames = np.random.default_rng(0).normal(size=(5, *graph.inputs[i].shape)).astype(np.float32)
    main = f"""int main(void) {{ net_reset(arena);
      while (fread(net_input(arena, {i}), {frames[0].nbytes}, 1, stdin))
        net_run(arena), fwrite(net_output(arena, 0), {y.type.nbytes}, 1, stdout);
      return (int)net_self_test(arena); }}"""
    names, state, expected = (
        [v.name for v in graph.outputs],
        {x.name: np.zeros(x.shape, np.float32) for x in graph.inputs},
        [],
    )
    for frame in frames:
        outputs = micro(
            Path("net.tflite").read_bytes(), [*(state | {graph.inputs[i].name: frame}).values()], len(names)
        )
        state |= {name: outputs[names.index(source)] for name, source in result.state.items()}
        expected.append(outputs[0])
    actual = np.frombuffer(run_c(Path("firmware"), main, frames.tobytes()), np.float32)
    np.testing.assert_allclose(actual, np.ravel(expected), atol=1e-4)


@needs_cc
def test_a_detector_comes_with_its_decoding(command, tmp_path):
    write_project(tmp_path)
    assert command("fit yolo.onnx -t esp32 --standalone --cut-head --data pets -o net.tflite").status == 0
    assert command(f"{EXPORT} esp32").status == 0
    main = """int main(void) { static uint8_t pixels[NET_PICTURE_HEIGHT * NET_PICTURE_WIDTH * 3];
      net_detection found[50];
      if (!fread(pixels, sizeof pixels, 1, stdin)) return 1;
      net_reset(arena), net_preprocess(pixels, net_input(arena, 0)), net_run(arena);
      return printf("%d", (int)net_detect(arena, 0.4f, 0.45f, found, 50)) < 0; }"""
    assert int(run_c(Path("firmware"), main, picture(3).tobytes())) >= 2


@needs_emulator
@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
@pytest.mark.parametrize("kind", ["plain", "zephyr", "esp-idf"])
def test_the_folder_drops_into_a_cmake_project(command, kind):
    """Zephyr's and ESP-IDF's functions are stand-ins, which make a library of what they are given."""
    assert command(f"{EXPORT} rp2040").status == 0
    stand_ins = {
        "plain": "",
        "zephyr": """set(ZEPHYR_CURRENT_MODULE_DIR firmware)
            macro(zephyr_library_named name)\nadd_library(${name} STATIC)\nendmacro()
            macro(zephyr_library_sources)\ntarget_sources(net_model PRIVATE ${ARGN})\nendmacro()
            macro(zephyr_include_directories)\ntarget_include_directories(net_model PUBLIC ${ARGN})\nendmacro()""",
        "esp-idf": """set(ESP_PLATFORM 1)\nset(COMPONENT_LIB net_model)
            function(idf_component_register)\ncmake_parse_arguments(_ "" "" "SRCS;INCLUDE_DIRS" ${ARGN})
            add_library(net_model STATIC ${__SRCS})\ntarget_include_directories(net_model PUBLIC ${__INCLUDE_DIRS})
            endfunction()""",
    }
    project = f"project(app C {'ASM' * (kind != 'plain')})\n{stand_ins[kind]}\nadd_subdirectory(firmware)\n"
    app = "add_executable(app app.c)\ntarget_link_libraries(app net_model)\n"
    Path("CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.13)\n{project}{app}")
    Path("app.c").write_text('#include "net.h"\nvoid _start(void *arena) { net_run(arena); }\n')
    flags = [f"-DCMAKE_{each}_FLAGS=-mcpu=cortex-m0plus -nostartfiles" for each in ("C", "ASM")]
    cross = [
        "-DCMAKE_SYSTEM_NAME=Generic",
        "-DCMAKE_C_COMPILER=arm-none-eabi-gcc",
        "-DCMAKE_TRY_COMPILE_TARGET_TYPE=STATIC_LIBRARY",
    ]
    subprocess.run(["cmake", "-B", "build", *cross, *flags], check=True, capture_output=True)
    assert subprocess.run(["cmake", "--build", "build"]).returncode == 0
