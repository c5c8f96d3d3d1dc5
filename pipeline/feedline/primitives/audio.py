"""`fl.audio`: decoding, resampling and log-mel spectra. Time is the first axis."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feedline.elements.spec import ArraySpec
from feedline.expr import limits
from feedline.expr.expression import holes
from feedline.expr.primitive import Array, Effort, Loose
from feedline.expr.typing import describe, dtype_of, shape_of
from feedline.loading import load
from feedline.primitives.library import file_contents, function, one_of, real_number, whole_number
from feedline.primitives.sound_lengths import FORMATS, fault_in_header, fault_in_reading
from feedline_wire import DataError, SpecError

__all__ = ["decode", "log_mel", "resample", "sample_rate"]

MOST_SAMPLES = limits.ROW_BYTES // 4
_MOST_RATE, _MOST_RATIO = 1 << 20, 1 << 10
_FRAMES_AT_ONCE = 256
# Slaney's mel scale is linear up to 1 kHz, and logarithmic above.
_KNEE_HERTZ, _KNEE_MEL, _LOG_STEP = 1000.0, 15.0, np.log(6.4) / 27


@contextmanager
def _opened(data: bytes) -> Iterator[tuple[Any, io.BytesIO]]:
    soundfile = load("soundfile", "audio")
    try:
        with soundfile.SoundFile(source := io.BytesIO(data)) as file:
            yield file, source
    except soundfile.LibsndfileError as error:
        raise DataError(f"cannot read {len(data):,} bytes as audio: {error.error_string}") from None


def _samples_of(data: bytes) -> tuple[Any, int]:
    """All the samples, and their rate."""
    with _opened(data) as (file, source):
        if file.format not in FORMATS:
            raise DataError(f"{file.format} files are not supported; convert it to WAV or FLAC")
        if not (fault := fault_in_header(data, file.frames)):
            _check_length(file.frames * file.channels)
            samples = file.read(file.frames, "float32", always_2d=True)
            fault = fault_in_reading(data, file.format, file.frames - len(samples), source.tell())
        if fault:
            raise DataError(f"the {file.format} file {fault}")
        return samples, file.samplerate


def _check_length(samples: float) -> None:
    if samples > MOST_SAMPLES:
        raise DataError(f"the sound has {samples:,.0f} samples; the limit is {MOST_SAMPLES:,}")


def _decode_rule(data: Any, rate: Any, mono: Any) -> ArraySpec:
    load("soundfile", "audio")
    file_contents(data)
    one_of("mono", mono, True, False)
    if rate is not None:
        whole_number("rate", rate, 1, _MOST_RATE)
    return ArraySpec(np.float32, [None] if mono else [None, None])


@function("audio", _decode_rule, apart=True, fresh=True, effort=Effort.DECODING)
def decode(data: Array, rate: int | None = None, mono: bool = True) -> Any:
    """The float32 samples of a WAV, FLAC, Ogg or MP3 file, resampled to `rate` if it is given.

    They are the mean of the channels, or with `mono=False` of shape [samples, channels].
    """
    samples, stored_rate = _samples_of(data)
    if mono:
        samples = sum(samples.T[1:], samples[:, 0]) / np.float32(samples.shape[1])
    return samples if rate is None else _resampled(samples, stored_rate, rate)


def _rate_rule(data: Any) -> ArraySpec:
    file_contents(data)
    return ArraySpec(np.int64)


@function("audio", _rate_rule)
def sample_rate(data: Array) -> Any:
    """The samples a second that a file stores, from its header."""
    with _opened(data) as (file, _):
        return np.int64(file.samplerate)


def _resampled(samples: Any, rate: int, new_rate: int) -> Any:
    if min(rate, new_rate) * _MOST_RATIO < max(rate, new_rate, 1):
        raise DataError(
            f"cannot resample from {rate} to {new_rate} samples a second; "
            f"rates are positive, and the limit on their ratio is {_MOST_RATIO}"
        )
    _check_length(samples.size * new_rate / rate)
    samples = np.ascontiguousarray(samples, np.float32)
    return samples if rate == new_rate else load("soxr", "audio").resample(samples, rate, new_rate)


def _samples_shape(samples: Any, ranks: tuple[int, ...], wanted: str) -> Any:
    if dtype_of(samples).kind != "f" or len(shape_of(samples) or ()) not in ranks:
        raise SpecError(f"it takes floats of shape {wanted}, found {describe(samples)}")
    return shape_of(samples)


def _resample_rule(samples: Any, rate: Any, new_rate: Any) -> ArraySpec:
    load("soxr", "audio")
    for name, value in (("rate", rate), ("new_rate", new_rate)):
        if not holes(value) or dtype_of(value).kind not in "iu" or shape_of(value) != ():
            whole_number(name, value, 1, _MOST_RATE)
    shape = _samples_shape(samples, (1, 2), "[samples] or [samples, channels]")
    return ArraySpec(np.float32, [None, *shape[1:]])


@function("audio", _resample_rule, apart=True, effort=Effort.CACHED)
def resample(samples: Array, rate: Loose, new_rate: Loose) -> Any:
    """The sound at `new_rate`, in float32, without the frequencies that would alias."""
    return _resampled(samples, int(rate), int(new_rate))


def _to_mel(hertz: float, scale: str) -> float:
    if scale == "htk":
        return float(np.log1p(hertz / 700))
    above = np.log(max(hertz, _KNEE_HERTZ) / _KNEE_HERTZ) / _LOG_STEP
    return float(min(hertz, _KNEE_HERTZ) * _KNEE_MEL / _KNEE_HERTZ + above)


def _to_hertz(mels: Any, scale: str) -> Any:
    if scale == "htk":
        return 700 * np.expm1(mels)
    above = np.exp(_LOG_STEP * np.maximum(mels - _KNEE_MEL, 0))
    return np.minimum(mels, _KNEE_MEL) * _KNEE_HERTZ / _KNEE_MEL * above


@lru_cache(maxsize=8)
def _filters(rate: int, n_fft: int, mels: int, fmin: float, fmax: float, scale: str) -> Any:
    """Triangles [frequencies, mels]: of area one on Slaney's scale, of height one on HTK's."""
    edges = _to_hertz(np.linspace(_to_mel(fmin, scale), _to_mel(fmax, scale), mels + 2), scale)
    hertz = np.fft.rfftfreq(n_fft, 1 / rate)
    triangles = [np.interp(hertz, edges[i : i + 3], [0, 1, 0]) for i in range(mels)]
    heights = 1 if scale == "htk" else 2 / (edges[2:] - edges[:-2])
    return (np.transpose(triangles) * heights).astype(np.float32, order="C")


def _log_mel_rule(
    samples: Any,
    rate: Any,
    n_fft: Any,
    hop: Any,
    mels: Any,
    fmin: Any,
    fmax: Any,
    scale: Any,
    center: Any,
    floor: Any,
) -> ArraySpec:
    (length,) = _samples_shape(samples, (1,), "[samples]")
    nyquist = whole_number("rate", rate, 1, _MOST_RATE) / 2
    whole_number("n_fft", n_fft, 2, 1 << 14)
    whole_number("hop", hop, 1)
    whole_number("mels", mels, 1, 1 << 10)
    if real_number("fmin", fmin) >= real_number(
        "fmax", nyquist if fmax is None else fmax, 0, nyquist
    ):
        raise SpecError("`fmin` must be below `fmax`, which is at most half the rate")
    one_of("scale", scale, "slaney", "htk")
    one_of("center", center, True, False)
    real_number("floor", floor, 1e-37)
    frames = None if length is None else _frames(length, n_fft, hop, center)
    return ArraySpec(np.float32, [frames, mels])


def _frames(length: int, n_fft: int, hop: int, center: bool) -> int:
    padded = length + (n_fft // 2 * 2 if center and length else 0)
    return max((padded - n_fft) // hop + 1, 0)


@function("audio", _log_mel_rule, apart=True, fresh=True, effort=Effort.CACHED)
def log_mel(
    samples: Array,
    rate: int,
    n_fft: int = 400,
    hop: int = 160,
    mels: int = 80,
    fmin: float = 0.0,
    fmax: float | None = None,
    scale: str = "slaney",
    center: bool = True,
    floor: float = 1e-10,
) -> Any:
    """The natural log of the power in each mel band, at least `floor`, as float32 [frames, mels].

    Frames of `n_fft` samples start every `hop`, under a periodic Hann window. With `center` the
    sound is first mirrored by half a frame at each end.
    """
    count = _frames(len(samples), n_fft, hop, center)
    _check_length(count * mels)
    result = np.empty((count, mels), np.float32)
    if not count:
        return result
    padded = np.pad(np.asarray(samples, np.float32), n_fft // 2 if center else 0, "reflect")
    frames = sliding_window_view(padded, n_fft)[::hop]
    window = np.hanning(n_fft + 1)[:-1].astype(np.float32)
    filters = _filters(rate, n_fft, mels, fmin, rate / 2 if fmax is None else fmax, scale)
    for start in range(0, count, _FRAMES_AT_ONCE):
        part = slice(start, start + _FRAMES_AT_ONCE)
        spectra = np.fft.rfft(frames[part] * window)
        np.matmul(spectra.real**2 + spectra.imag**2, filters, out=result[part])
    return np.log(result.clip(min=np.float32(floor), out=result), out=result)
