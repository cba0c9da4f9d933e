"""Processes that time `Scorer` and the baselines for gpu_report.py.

`NVIDIA_TF32_OVERRIDE` applies to a whole process, so baselines with default settings need another
one than `Scorer`. A process can also be killed during a TensorRT build, and may crash alone.
"""

import multiprocessing
import os
import time

import numpy as np
from prepare import load_trained_recipe
from timing import measure_median_seconds

from asd_edge import Scorer
from asd_edge.datasets.synthetic import synthesize_audio
from asd_edge.engines import providers, sessions

PLAIN_PROVIDERS = {
    "trt": [providers.TENSORRT, providers.CUDA],
    "cuda": [providers.CUDA],
    "cpu": [sessions.CPU[0]],
}


class WorkerError(Exception):
    """A worker's call raised, crashed or timed out."""


class Contenders:
    """The calls that one process times, each from samples in host memory to scores there."""

    def __init__(self, models_directory, engine, clip_count):
        self.models_directory, self.engine = models_directory, engine
        distinct_clips = [
            synthesize_audio("pump/id_00", take) for take in range(min(clip_count, 8))
        ]
        # A baseline gets its batch as one array, so it does not pay for stacking.
        self.clips = np.resize(distinct_clips, (clip_count, len(distinct_clips[0])))
        self.calls, self.scorers = {}, {}

    def add_scorer(self, name, model, cache_directory):
        """Open `model` with the default options. Return the seconds that it took."""
        start = time.perf_counter()
        path = self.models_directory / f"{model}.onnx"
        scorer = self.scorers[name] = Scorer(path, self.engine, cache_dir=cache_directory)
        self.calls[name] = lambda clips: score_clips(scorer, clips)
        return time.perf_counter() - start

    def add_plain_export(self, name, run):
        path, requested = self.models_directory / f"{run}-plain.onnx", PLAIN_PROVIDERS[self.engine]
        sessions.preload_cuda_libraries()
        session = sessions.import_onnxruntime().InferenceSession(path, providers=requested)
        if session.get_providers()[0] != requested[0]:
            raise RuntimeError(f"{path.name} did not load on {requested[0]}")
        self.calls[name] = lambda clips: session.run(None, {"input": clips})

    def add_eager_pytorch(self, name, run):
        import torch
        from baselines import PlainDetector

        device = "cpu" if self.engine == "cpu" else "cuda"
        detector = PlainDetector(load_trained_recipe(self.models_directory, run)).eval().to(device)

        def score_eagerly(clips):
            with torch.inference_mode():
                return detector(torch.from_numpy(clips).to(device)).cpu()

        self.calls[name] = score_eagerly

    def time_call(self, name, batch_size, seconds):
        """Return the median milliseconds of the call `name`, repeated for `seconds`."""
        clips = self.clips[:batch_size]
        return 1000 * measure_median_seconds(lambda: self.calls[name](clips), seconds)

    def describe_scorer(self, name, model, batch_size):
        """Return the execution path, and the largest difference in score from the CPU."""
        scorer, clips = self.scorers[name], self.clips[:batch_size]
        on_cpu = Scorer(self.models_directory / f"{model}.onnx", "cpu")
        difference = np.subtract(score_clips(scorer, clips), score_clips(on_cpu, clips))
        return str(scorer.backend.get_execution_path(batch_size)), np.abs(difference).max()


def score_clips(scorer, clips):
    return [result.score for result in scorer.score_batch(clips, "id_00", sample_rate=16_000)]


def serve_requests(pipe, is_tf32_allowed, *arguments):
    if is_tf32_allowed:
        os.environ.pop(providers.TF32_VARIABLE, None)
    else:
        os.environ[providers.TF32_VARIABLE] = "0"
    contenders = Contenders(*arguments)
    while True:
        method, method_arguments = pipe.recv()
        try:
            pipe.send((None, getattr(contenders, method)(*method_arguments)))
        except Exception as error:  # One contender's failure is a result, and the rest go on.
            pipe.send((repr(error), None))


class Worker:
    """A process that holds `Contenders(*arguments)` until the monotonic time `deadline`."""

    def __init__(self, deadline, is_tf32_allowed, *arguments):
        context = multiprocessing.get_context("spawn")
        self._deadline = deadline
        self._pipe, worker_pipe = context.Pipe()
        self._process = context.Process(
            target=serve_requests, args=(worker_pipe, is_tf32_allowed, *arguments)
        )
        self._process.start()
        worker_pipe.close()

    def request(self, method, *arguments):
        """Return the result of that method of the worker's `Contenders`."""
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(max(self._deadline - time.monotonic(), 0)):
                self.close()  # Its late reply would be taken for the next request's.
                raise WorkerError("timed out")
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            raise WorkerError("its process has ended") from None
        if error:
            raise WorkerError(error)
        return result

    def close(self):
        self._process.kill()
        self._process.join()
