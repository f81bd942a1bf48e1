"""Sound files and CSV files, as people save them."""

import numpy as np
import pytest
import scipy.signal
import soundfile

from edgewise import EdgewiseError
from edgewise.data.front_ends import Features, for_sensors
from edgewise.data.recordings import Recordings
from edgewise.data.sensor_tables import read_table
from edgewise.data.sound_files import Sound
from edgewise.data.spectrograms import features_of
from edgewise.graph import DType, TensorType
from edgewise.training.feature_cache import split_rows

from support.sounds import front_for, speech_like

CLEAN = "time,x,y,label\n0.00,1.5,-2.25,walk\n0.01,1250.5,0.125,walk\n0.02,3,1e-2,run\n"
VALUES = [[1.5, -2.25], [1250.5, 0.125], [3, 0.01]]


def tone(rate, seconds=1):
    along = np.arange(rate * seconds) / rate
    return 0.4 * np.sin(2 * np.pi * 440 * along) * scipy.signal.get_window("hann", len(along))


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "channels", "error"),
    [
        ("a.wav", 16000, "PCM_16", 1, 1),
        ("a.WAV", 8000, "PCM_U8", 1, 400),
        ("a.wav", 48000, "FLOAT", 6, 2),
        ("a.flac", 44100, "PCM_24", 2, 2),
        ("a.ogg", 22050, "VORBIS", 2, 400),
    ],
)
def test_any_rate_depth_and_channels_give_the_same_sound(tmp_path, name, rate, subtype, channels, error):
    soundfile.write(tmp_path / name, np.tile(tone(rate)[:, None], channels), rate, subtype)
    sound, expected = Sound.at(tmp_path / name, 16000), np.pad(tone(16000) * 32768, (0, 4000))
    assert sound.samples == 16000
    for start, count in ((0, 16000), (7001, 3000), (15000, 5000)):
        np.testing.assert_allclose(sound.read(start, count)[:, 0], expected[start:][:count], 0, error)


def recordings(path, shape=(1, 49, 10), kind="mfcc", stride=None):
    return Recordings(path, TensorType(DType.FLOAT32, shape), front_for(shape, kind), stride, "train")


def test_long_recordings_are_windowed_and_stay_on_one_side_of_the_split(tmp_path):
    for number in range(20):
        (folder := tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        soundfile.write(
            folder / f"{number:02}.wav", speech_like(16000 * (1 + number % 3) - 4000 * (number == 0), number), 16000
        )
    (tmp_path / "a" / "broken.wav").write_bytes(b"RIFF")
    (tmp_path / "_background_noise_").mkdir()
    soundfile.write(tmp_path / "_background_noise_" / "n.wav", speech_like(16000), 16000)
    found = recordings(tmp_path, stride=8000)
    names = [found.name(i) for i in range(len(found)) if found.read(i) is not None]
    assert found.classes == ["a", "b"] and len(names) == len(found) - 1 == 7 + 7 * 3 + 6 * 5
    assert names[:3] == ["a/00.wav", "a/02.wav at 0.00 s", "a/02.wav at 0.50 s"]
    assert not found.samples(0)[12000:].any()
    np.testing.assert_array_equal(found.samples(2)[:, 0], speech_like(48000, 2)[8000:24000])
    sides = [{found.name(i).split()[0] for i in rows} for rows in split_rows(found.targets[0], 0.2, 0, found.groups)]
    assert len(sides[1]) == 4 and sides[0].isdisjoint(sides[1])


def test_a_streaming_models_windows_share_their_noise_estimate(tmp_path):
    soundfile.write(tmp_path / "a.wav", pcm := speech_like(8000), 16000)
    found = recordings(tmp_path / "a.wav", (1, 3, 40), "micro")
    joined = np.concatenate([found.read(i)[0][0] for i in range(len(found))])
    np.testing.assert_array_equal(joined, features_of(found.front, pcm[:, None])[: len(joined)])
    assert len(joined) == 48


def test_silence_and_a_damaged_file_get_their_causes(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.stack([tone(16000), -tone(16000)], 1), 16000)
    (tmp_path / "b.wav").write_text("hello")
    for name, cause in (("a.wav", "silent throughout"), ("b.wav", "cannot be read as sound")):
        with pytest.raises(EdgewiseError, match=cause):
            recordings(tmp_path / name)


SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        b"\xef\xbb\xbf" + SEMICOLONS.replace("\n", "\r\n").encode(),
        ("Walk 3, 100 Hz;;;\n;;;\n" + SEMICOLONS.replace("walk\n", "walk\n;;;\n") + ";;;\nBy the logger;;;\n").encode(),
        f"sep=;\n{SEMICOLONS.replace('1250,5', '1.250,5')}".encode(),
        CLEAN.replace("0.00", "#N/A").replace("label", "label,remark").replace("run", "run,checked").encode(),
        f"# {CLEAN}".encode(),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace(",", ", ").replace("time, x", "Time (s), x").replace("-2.", "\u22122.").encode(),
        (
            "# a comment\n"
            + CLEAN.replace("label\n", "label\ns,g,g,\n").replace("1250.5", '"1,250.5"')
            + "Total,1255,0,\n"
        ).encode(),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "a.csv").write_bytes(content)
    table = read_table(tmp_path / "a.csv")
    assert (table.columns, table.labels) == (["x", "y"], ["walk", "walk", "run"])
    np.testing.assert_allclose(table.values, VALUES)


def test_columns_go_by_name_or_without_a_header_by_number(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(CLEAN.partition("\n")[2])
    for table in (read_table(tmp_path / "a.csv", ["Y", "x"]), read_table(tmp_path / "b.csv", ["3", "2"], "4")):
        np.testing.assert_allclose(table.values[:, ::-1], VALUES)
        assert table.labels == ["walk", "walk", "run"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("0.125", "", "line 3 has a gap in column 'y'"),
        ("0.125", "NaN", "line 3 has a gap"),
        ("0.125", "overflow", "line 3 has 'overflow' in column 'y'"),
        ("0.125", "inf", "not a number"),
        ("0.125", "0,125", "line 3 has more cells than the header"),
        (CLEAN, "x,y\n", "no rows of numbers"),
    ],
)
def test_a_bad_table_names_its_line(tmp_path, old, new, cause):
    (tmp_path / "a.csv").write_text(CLEAN.replace(old, new))
    with pytest.raises(EdgewiseError, match=cause):
        read_table(tmp_path / "a.csv")


def test_no_window_spans_a_change_of_label_or_a_gap_in_time(tmp_path):
    rows = (f"{row + 100 * (row >= 25)},{row},{'ab'[row >= 13]}" for row in range(40))
    (tmp_path / "a.csv").write_text("t,x,activity\n" + "\n".join(rows))
    tensor = TensorType(DType.FLOAT32, (1, 8))
    found = Recordings(tmp_path / "a.csv", tensor, for_sensors(Features(), tensor, ["x"], 1), 4, "train")
    assert [found.read(i)[0][0, 0] for i in range(len(found))] == [0, 4, 13, 17, 25, 29]
    assert found.classes == ["a", "b"] and [*found.targets[0]] == [0, 0, 1, 1, 1, 1]
    assert "first at line 27" in found.notes[0]
