import io
import math
import wave

import numpy as np
import pytest
import soundfile
from scipy import signal

import feedline as fl
from tests.support.calling import in_every_way

PCM = np.random.default_rng(0).integers(-(2**15), 2**15, (8000, 2)).astype("<i2")


def wav(samples=PCM, rate=8000):
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((samples.shape[1], 2, rate, 0, "NONE", ""))
        writer.writeframes(samples.tobytes())
    return file.getvalue()


def encoded(format, samples=PCM, **options):
    soundfile.write(file := io.BytesIO(), samples, 8000, format=format, **options)
    return file.getvalue()


def flac():
    return encoded("FLAC")


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate) / rate).astype(np.float32)


def test_decoding_gives_the_stored_samples():
    text = "lambda d: (fl.audio.decode(d), fl.audio.decode(d, mono=False), fl.audio.sample_rate(d))"
    for mono, stereo, rate in in_every_way(text, [wav(), flac()]):
        np.testing.assert_array_equal(stereo, (PCM / 2**15).astype("f4"), strict=True)
        np.testing.assert_array_equal(mono, (PCM / 2**15).mean(1).astype("f4"), strict=True)
        assert rate == 8000
    assert fl.audio.decode(wav(PCM[:0]), 16000).shape == (0,)


def test_a_bad_file_fails_alone():
    bad = [b"", b"not audio", *(wav()[:n] for n in (30, 43, 9000)), flac()[:9000], wav(rate=1)]
    sounds = fl.Dataset.from_list([each for data in bad for each in (data, wav())])
    lengths = sounds.map(lambda data: len(fl.audio.decode(data, 16000)))
    assert list(lengths.ignore_errors()) == [16000] * len(bad)


def test_no_file_is_read_in_part():
    sound = np.concatenate([PCM, PCM, np.zeros((320_000, 2), PCM.dtype)])
    ogg, mp3, unfinished = encoded("OGG", sound), encoded("MP3", sound), wav(PCM[:0])
    for whole in (ogg, mp3, mp3 + b"APETAGEX" + bytes(9000)):
        assert len(fl.audio.decode(whole)) == len(sound)
    for data, fault in (
        (ogg[:-9], "OGG file is cut short"),
        (ogg + ogg, "several files end to end"),
        (mp3[mp3.index(mp3[:2], 100) :], "MP3 file does not state its length"),
        (mp3 + mp3, "MP3 file does not state its length"),
        (unfinished + PCM.tobytes(), "WAV file does not state its length"),
        (flac()[:22] + bytes(4) + flac()[26:], "FLAC file does not state its length"),
    ):
        with pytest.raises(fl.DataError, match=fault):
            fl.audio.decode(data)


@pytest.mark.parametrize(
    ("format", "endian"),
    [(each, "FILE") for each in ("WAV", "WAVEX", "RF64", "W64", "AIFF", "AU", "CAF", "NIST", "MP3")]
    + [("WAV", "BIG"), ("AIFF", "LITTLE"), ("AU", "LITTLE")],
)
def test_a_truncated_file_fails(format, endian):
    data = encoded(format, endian=endian)
    assert len(fl.audio.decode(data)) == len(PCM)
    for kept in (len(data) // 2, len(data) - 700):
        with pytest.raises(fl.DataError, match=r"cut short|malformed"):
            fl.audio.decode(data[:kept])


def test_an_mp3_is_held_only_to_a_length_that_it_states():
    data = encoded("MP3", bitrate_mode="CONSTANT", compression_level=0.5)
    tagged = b"ID3\3\0\0\0\0\1\0" + bytes(128) + data
    assert len(fl.audio.decode(tagged + b"TAG" + bytes(125))) == len(PCM)
    with pytest.raises(fl.DataError, match="cut short"):
        fl.audio.decode(tagged[:-700])
    assert len(fl.audio.decode(data[data.index(data[:2], 100) :])) >= len(PCM)


@pytest.mark.parametrize(
    ("format", "before", "size"),
    [
        ("WAV", b"data", b"\xff" * 4),
        ("AIFF", b"SSND", b"\x7f\0\0\x08"),
        ("AU", b".snd\0\0\0\x18", b"\xff" * 4),
    ],
)
def test_a_file_that_was_written_to_a_pipe_is_read_to_its_end(format, before, size):
    start, _, rest = encoded(format).partition(before)
    assert len(fl.audio.decode(start + before + size + rest[len(size) :])) == len(PCM)


def test_an_unfinished_recording_and_an_unchecked_format_are_refused():
    for format in ("RF64", "AU"):
        empty = encoded(format, PCM[:0])
        assert not len(fl.audio.decode(empty))
        with pytest.raises(fl.DataError, match="does not state its length"):
            fl.audio.decode(empty + PCM.tobytes())
    with pytest.raises(fl.DataError, match="VOC files are not supported"):
        fl.audio.decode(encoded("VOC"))


def test_a_vast_sound_is_refused_from_its_header():
    data = bytearray(flac())
    data[21] |= 0x0F  # the top bits of the count of samples
    with pytest.raises(fl.DataError, match="the limit is 268,435,456"):
        fl.audio.decode(bytes(data))


@pytest.mark.parametrize("rate", [8000, 44100])
def test_resampling_agrees_with_scipy_and_does_not_alias(rate):
    sound = tone(440, rate) + tone(2500, rate)
    (found,) = in_every_way("lambda x, r: fl.audio.resample(x, r, 16000)", [(sound, rate)])
    assert np.abs(found - signal.resample(sound, 16000))[500:-500].max() < 1e-3
    assert np.abs(fl.audio.resample(tone(9000, 44100), 44100, 16000))[500:-500].max() < 1e-3


def mel_weight(hertz, band, scale):
    """By the textbook's formulas, for 20 bands from 50 to 7000 Hz."""

    def to_mel(f):
        if scale == "htk":
            return 2595 * math.log10(1 + f / 700)
        return 3 * f / 200 if f < 1000 else 15 + 27 * math.log(f / 1000, 6.4)

    def to_hertz(m):
        if scale == "htk":
            return 700 * (10 ** (m / 2595) - 1)
        return 200 * m / 3 if m < 15 else 1000 * 6.4 ** ((m - 15) / 27)

    step = (to_mel(7000) - to_mel(50)) / 21
    low, peak, high = (to_hertz(to_mel(50) + step * (band + i)) for i in range(3))
    weight = max(0, min((hertz - low) / (peak - low), (high - hertz) / (high - peak)))
    return weight if scale == "htk" else weight * 2 / (high - low)


@pytest.mark.parametrize(("scale", "center"), [("slaney", True), ("htk", False)])
def test_log_mel_agrees_with_scipy(scale, center):
    sound = np.tile(PCM[:, 0] / 2**15, 6)
    options = f"mels=20, fmin=50, fmax=7000, scale={scale!r}, center={center}"
    (found,) = in_every_way(f"lambda x: fl.audio.log_mel(x, 16000, {options})", [sound])
    edge = "even" if center else None
    hertz, _, spectra = signal.stft(sound, 16000, "hann", 400, 240, boundary=edge, padded=False)
    weights = [[mel_weight(f, band, scale) for band in range(20)] for f in hertz]
    np.testing.assert_allclose(found, np.log(np.abs(spectra.T * 200) ** 2 @ weights), atol=1e-3)
    assert found.dtype == np.float32


def test_log_mel_of_silence_and_of_very_short_sounds():
    found = in_every_way("lambda x: fl.audio.log_mel(x, 16000)", [np.zeros(n) for n in (0, 1, 160)])
    assert [each.shape for each in found] == [(0, 80), (1, 80), (2, 80)]
    np.testing.assert_allclose(found[2], math.log(1e-10), rtol=1e-6)
