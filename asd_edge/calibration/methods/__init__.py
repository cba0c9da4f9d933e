"""The fitting methods, by the name that a model stores."""

import pkgutil
from typing import Any

from asd_edge.calibration.methods.base import FitMethod
from asd_edge.errors import ModelError
from asd_edge.model_file.encoding import report_damaged_metadata
from asd_edge.model_file.model import Calibration, Model

# Imported on first use, since the detectors import this package.
METHODS = {
    "fixed": "asd_edge.calibration.methods.mean:FixedMethod",
    "mean": "asd_edge.calibration.methods.mean:MeanMethod",
    "fingerprint": "asd_edge.detectors.compact.fitting.version_1:FingerprintMethod",
    "views": "asd_edge.detectors.compact.fitting.version_2:ViewsMethod",
    "compact": "asd_edge.detectors.compact.fitting.method:CompactMethod",
}
_VERSION_1_CONFIGS = {
    "fixed": "asd_edge.calibration.methods.version_1:VERSION_1_MEAN_CONFIG",
    "mean": "asd_edge.calibration.methods.version_1:VERSION_1_MEAN_CONFIG",
    "fingerprint": "asd_edge.detectors.compact.fitting.version_1:VERSION_1_FINGERPRINT_CONFIG",
}


def get_method_class(name: str) -> type[FitMethod[Any, Any]]:
    """Return the class of the method `name`. An unknown name is a ModelError."""
    if name not in METHODS:
        raise ModelError(
            f"the model's references are fitted by the method {name!r}, and this release has "
            f"{', '.join(METHODS)}; upgrade to a newer asd-edge"
        )
    method_class: type[FitMethod[Any, Any]] = pkgutil.resolve_name(METHODS[name])
    return method_class


def load_method(model: Model) -> FitMethod[Any, Any]:
    """Return the fitting method of `model`, with the config that the model stores."""
    method_class = get_method_class(model.calibration.method)
    config = read_fit_config(model.calibration)
    return method_class(model.graph, model.spec, model.band_hz, model.calibration, config)


def read_fit_config(calibration: Calibration) -> Any:
    """Return `calibration.tunables` as the method's config. A missing key is a ModelError."""
    # A version 1 model has no tunables, even after `mark` or `undo` has rewritten it as version 2.
    if not calibration.tunables and calibration.method in _VERSION_1_CONFIGS:
        return pkgutil.resolve_name(_VERSION_1_CONFIGS[calibration.method])
    method_class = get_method_class(calibration.method)
    with report_damaged_metadata("the model's calibration.tunables"):
        values = method_class.config_schema.decode(calibration.tunables)
        return method_class.config_class(**values)
