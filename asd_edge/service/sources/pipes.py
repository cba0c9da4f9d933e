"""WAV or raw PCM from stdin or from a program."""

import logging
import os
import select
import shutil
import time
from collections.abc import Iterator, Sequence
from typing import IO

from asd_edge.audio.pcm_stream import PcmFormat, PcmStreamDecoder
from asd_edge.audio.samples import AudioFormat
from asd_edge.errors import AudioError, ConfigError
from asd_edge.service.sources.backlog import Backlog
from asd_edge.service.sources.base import SegmentEnd, SegmentStart, SourceItem
from asd_edge.service.sources.redaction import redact_secrets
from asd_edge.service.sources.subprocess_guard import run_guarded
from asd_edge.service.sources.threaded import RestartingSource, ThreadedSource

_PIPE_BYTES = 2**16
_POLL_SECONDS = 0.25
_MAX_LOG_BYTES, _MAX_LOG_LINES = 4096, 3
# arecord declares this data size in a WAV header on a pipe, and exits when it has written it.
_ARECORD_DATA_BYTES, _ARECORD_HEADER_BYTES = 2**31, 44
_ARECORD_HEADER_END = b"data" + _ARECORD_DATA_BYTES.to_bytes(4, "little")
_WAV_LIMIT_ADVICE = "use an alsa: source, or arecord -t raw with the rate and channels"
_WAV_LIMIT_MESSAGE = f"it ended at arecord's limit of 2 GiB for WAV; {_WAV_LIMIT_ADVICE}"
_log = logging.getLogger(__name__)


class _PipeDecoder(PcmStreamDecoder):
    """Decodes one connection of the pipe `path` into source items."""

    def __init__(self, path: str, raw_format: PcmFormat | None, audio_format: AudioFormat) -> None:
        super().__init__(raw_format, audio_format)
        self._path, self._header, self._byte_count = path, b"", 0

    @property
    def is_at_wav_limit(self) -> bool:
        """Whether arecord has written the most that it can, which it rounds to whole frames."""
        return self._has_arecord_header and self._byte_count > _ARECORD_DATA_BYTES - _PIPE_BYTES

    @property
    def _has_arecord_header(self) -> bool:
        return self._header.startswith(b"RIFF") and self._header.endswith(_ARECORD_HEADER_END)

    def decode_items(self, content: bytes) -> Iterator[SourceItem]:
        self._header += content[: _ARECORD_HEADER_BYTES - len(self._header)]
        self._byte_count += len(content)
        is_open = self.pcm_format is not None
        for item in self.push(content):
            if not isinstance(item, PcmFormat):
                yield item
                continue
            if is_open:
                yield SegmentEnd()
            else:
                self._log_format(item)
            yield SegmentStart(self._path, pcm_format=item, diagnostics=self.diagnostics)
            is_open = True

    def _log_format(self, pcm_format: PcmFormat) -> None:
        if pcm_format != self._raw_format:
            _log.info("%s: using its WAV header: %d Hz, %d channels, %s", self._path, *pcm_format)
        if self._has_arecord_header:
            hours = _ARECORD_DATA_BYTES / pcm_format.frame_bytes / pcm_format.sample_rate / 3600
            message = "%s: arecord ends a WAV stream at 2 GiB, after %.1f hours; %s"
            _log.warning(message, self._path, hours, _WAV_LIMIT_ADVICE)


class StdinSource(ThreadedSource):
    """`raw_format` applies to audio without a WAV header."""

    can_wait = True

    def __init__(
        self,
        file: IO[bytes],
        raw_format: PcmFormat | None,
        audio_format: AudioFormat,
        backlog: Backlog,
    ) -> None:
        sample_rate, channels = raw_format[:2] if raw_format else (audio_format.sample_rate, 1)
        super().__init__("-", sample_rate, channels, backlog)
        self._decoder = _PipeDecoder(self.path, raw_format, audio_format)
        # A thread that waits inside a buffered file makes the interpreter abort on exit.
        self._file: IO[bytes] = getattr(file, "raw", file)

    def _run_reader(self) -> None:
        try:
            while not self._stopping.is_set() and (chunk := self._file.read(_PIPE_BYTES)) != b"":
                if chunk is None:  # The writer made the pipe non-blocking.
                    select.select([self._file], [], [], _POLL_SECONDS)
                else:
                    for item in self._decoder.decode_items(chunk):
                        self._backlog.put(item)
            if self._decoder.is_at_wav_limit:
                raise AudioError(_WAV_LIMIT_MESSAGE)
        except AudioError as error:
            _log.error("%s", error)
            self._backlog.put(SegmentEnd("unreadable", str(error)))
        except OSError as error:
            self._backlog.put(SegmentEnd("unreadable", f"cannot read stdin: {error.strerror}"))


class ProgramSource(RestartingSource):
    """A program that writes PCM. `raw_format` applies to audio without a WAV header."""

    def __init__(
        self,
        command: Sequence[str],
        path: str,
        raw_format: PcmFormat,
        audio_format: AudioFormat,
        backlog: Backlog,
        stall_seconds: float,
    ) -> None:
        name = redact_secrets(command[0].partition(" ")[0], command)
        super().__init__(path or name, *raw_format[:2], backlog, stall_seconds, command)
        if shutil.which(command[0]) is None:
            advice = "Install it; command is a list of arguments, and no shell runs it"
            if command[0] == "arecord":
                advice = "Install the system package alsa-utils"
            raise ConfigError(f"the program {name} was not found. {advice}")
        self._command, self._raw_format, self._audio_format = command, raw_format, audio_format

    def _run_once(self) -> str:
        """Run the program once. Return why it stopped, with its last lines on stderr."""
        stderr_tail = bytearray()
        with run_guarded(self._command) as process:
            assert process.stdout
            assert process.stderr
            reason = self._read_output(
                process.stdout.fileno(), process.stderr.fileno(), stderr_tail
            )
        last_lines = stderr_tail.decode(errors="replace").strip().splitlines()[-_MAX_LOG_LINES:]
        return ": ".join([reason, *(redact_secrets(line, self._command) for line in last_lines)])

    def _read_output(self, stdout_fd: int, stderr_fd: int, stderr_tail: bytearray) -> str:
        """Queue the audio from `stdout_fd` until it stops, and return the reason."""
        pipes = [stdout_fd, stderr_fd]
        decoder = _PipeDecoder(self.path, self._raw_format, self._audio_format)
        deadline = time.monotonic() + self._open_timeout_seconds
        while not self._stopping.is_set():
            ready = select.select(pipes, [], [], _POLL_SECONDS)[0]
            if stderr_fd in ready and not _read_stderr(stderr_fd, stderr_tail):
                pipes.remove(stderr_fd)
            if stdout_fd not in ready:
                if time.monotonic() > deadline:
                    return "it delivered no sound, and was ended"
                continue
            if not (chunk := os.read(stdout_fd, _PIPE_BYTES)):
                if select.select([stderr_fd], [], [], _POLL_SECONDS)[0]:
                    _read_stderr(stderr_fd, stderr_tail)
                return _WAV_LIMIT_MESSAGE if decoder.is_at_wav_limit else "it ended"
            for item in decoder.decode_items(chunk):
                self._backlog.put_live(item)
            deadline = time.monotonic() + self._stall_seconds
            if decoder.pcm_format and len(chunk) < _PIPE_BYTES / 2:
                # Letting a quarter of the pipe fill costs far less than waking for every packet.
                bytes_per_second = decoder.pcm_format.sample_rate * decoder.pcm_format.frame_bytes
                time.sleep(min(_POLL_SECONDS, _PIPE_BYTES / 4 / bytes_per_second))
        return "it was stopped"


def _read_stderr(stderr_fd: int, stderr_tail: bytearray) -> bool:
    """Append the available bytes to `stderr_tail`. Return False at the end of the file."""
    stderr_tail += (text := os.read(stderr_fd, _PIPE_BYTES))
    if len(stderr_tail) > _MAX_LOG_BYTES:
        # Whole lines only: half an address would no longer be recognised and redacted.
        line_start = stderr_tail.find(b"\n", len(stderr_tail) - _MAX_LOG_BYTES) + 1
        del stderr_tail[: line_start or len(stderr_tail)]
    return bool(text)
