"""Writes TensorBoard's event files, in the caller's thread so that a full disk is its error."""

import io
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import google_crc32c
import numpy as np
import yaml
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.compat.tensorflow_stub import pywrap_tensorflow
from tensorboard.summary.writer.record_writer import RecordWriter

from headlight_trainer.metrics.loggers.base import RunInfo
from headlight_trainer.utils.files import append_to


def use_native_checksums() -> None:
    """Replace TensorBoard's pure-Python checksum, which takes 0.1 s for each megabyte."""
    pywrap_tensorflow.crc32c = google_crc32c.value


class TensorBoardLogger:
    """The logger that every run has. It writes into each behavior's folder, as ML-Agents does."""

    def start(self, run: RunInfo) -> None:
        self._run = run
        self._files: dict[str, EventFile] = {}

    def write(self, step: int, scalars: Mapping[str, float], behavior: str) -> None:
        self._file(behavior).write(step, scalars, {})

    def write_histograms(
        self, step: int, samples: Mapping[str, Sequence[float]], behavior: str
    ) -> None:
        self._file(behavior).write(step, {}, samples)

    def write_video(self, step: int, gifs: Mapping[str, bytes], behavior: str) -> None:
        images = {tag: Summary.Image(encoded_image_string=gif) for tag, gif in gifs.items()}
        values = [Summary.Value(tag=tag, image=image) for tag, image in images.items()]
        self._file(behavior).append(step, values)

    def _file(self, behavior: str) -> "EventFile":
        if behavior not in self._files:
            run, config = self._run, self._run.config
            settings = config["behaviors"].get(behavior) or config["default_settings"]
            text, first = yaml.safe_dump(settings, sort_keys=False), run.resumed_steps.get(behavior)
            self._files[behavior] = EventFile(run.path / behavior, first or 0, text)
        return self._files[behavior]


class EventFile:
    """Writes one file of TensorBoard events, which is made at its first write."""

    def __init__(self, folder: Path, first_step: int, hyperparameters: str = "") -> None:
        use_native_checksums()
        self._path = folder / f"events.out.tfevents.{time.time():.0f}.headlight.{os.getpid()}"
        while self._path.exists():  # a run that resumed within the second, in the same process
            self._path = self._path.with_name(f"{self._path.name}.1")
        self._unwritten = [
            Event(wall_time=time.time(), file_version="brain.Event:2"),
            # Makes TensorBoard forget what a killed run logged after its last checkpoint.
            _event(first_step + 1, session_log=SessionLog(status=SessionLog.START)),
        ]
        if hyperparameters:
            text = Summary.Value(tag="Hyperparameters/text_summary")
            text.metadata.plugin_data.plugin_name = "text"
            text.tensor.dtype = "DT_STRING"
            text.tensor.string_val.append(f"```\n{hyperparameters}```".encode())
            self._unwritten.append(_event(first_step, summary=Summary(value=[text])))

    def write(
        self, step: int, scalars: Mapping[str, float], histograms: Mapping[str, Sequence[float]]
    ) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        values += [_histogram(tag, np.array(samples)) for tag, samples in histograms.items()]
        self.append(step, values)

    def append(self, step: int, values: list[Summary.Value]) -> None:
        records = io.BytesIO()
        for event in (*self._unwritten, _event(step, summary=Summary(value=values))):
            RecordWriter(records).write(event.SerializeToString())
        self._unwritten = []
        append_to(self._path, records.getvalue())


def _event(step: int, **content: Any) -> Event:
    return Event(wall_time=time.time(), step=step, **content)


def _histogram(tag: str, samples: np.ndarray) -> Summary.Value:
    edges = np.linspace(samples.min(), samples.max(), 31)
    counts, _ = np.histogram(samples, edges)
    histogram = {
        "min": edges[0],
        "max": edges[-1],
        "num": len(samples),
        "sum": samples.sum(),
        "sum_squares": samples @ samples,
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }
    return Summary.Value(tag=tag, histo=histogram)
