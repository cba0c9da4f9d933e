"""Test which engines work on this host."""

from typing import Any

import numpy as np

from asd_edge.engines import providers, sessions
from asd_edge.engines.loader import ENGINES
from asd_edge.engines.requirements import set_up_gpu
from asd_edge.errors import EngineError


def describe_engines() -> dict[str, dict[str, Any]]:
    """Try each engine on a one-node graph, since a provider can be listed and still not load.

    Returns:
        For each engine, `works`, and either its versions and device or the `reason`.
    """
    engines: dict[str, dict[str, Any]] = {}
    for name in ENGINES:
        try:
            engines[name] = {"works": True, **_try_engine(name)}
        except EngineError as error:
            engines[name] = {"works": False, "reason": str(error)}
    return engines


def _try_engine(name: str) -> dict[str, object]:
    details: dict[str, object] = {"onnxruntime": sessions.import_onnxruntime().__version__}
    provider = sessions.CPU
    if name != "cpu":
        details = set_up_gpu(name, device=0).describe()
        provider = (providers.TENSORRT if name == "trt" else providers.CUDA, {})

    import onnx.parser  # Slow to import.

    graph = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["" : 17]>
        check (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y)
        <float[1, 1, 1, 1] w = {2}> { y = Conv(x, w) }"""
    )
    session = sessions.create_session(graph.SerializeToString(), [provider])
    try:
        session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    except Exception as error:  # cuDNN is loaded only by the first convolution.
        raise EngineError(f"the {name} engine failed: {error}") from error
    return details
