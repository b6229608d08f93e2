"""A layer's fitted missing-value mechanisms, as text."""

from collections.abc import Iterator

from ....imputation.errors import format_names
from ..results import Summary, format_count

_DETECTION_CAUSES = {"low": "below detection", "high": "above the upper limit"}
_MAX_LISTED_BATCHES = 4


def describe_mechanisms(layer: Summary) -> Iterator[str]:
    if "mechanisms" in layer:
        yield f"Its missing values are {format_fractions(layer)} (gaps={layer['gaps']})."
    elif "gaps" in layer:
        yield f"It was modelled with gaps={layer['gaps']}."
    if "detection_curve" in layer:
        yield f"The detection curve has {format_curve(layer)}."
    if (fraction := layer.get("feature_limit_fraction", 0)) >= 0.005:
        yield f"Of its incomplete features, {fraction:.0%} have a feature-specific limit."
    if layer.get("batch_source") == "inferred":
        batches = layer["batches"]
        examples = [format_names(samples, 1) for samples in batches[:_MAX_LISTED_BATCHES]]
        examples += ["..."] * (len(batches) > _MAX_LISTED_BATCHES)
        yield (
            f"Inferred {format_count(len(batches), 'batch', 'batches')} from the missing values "
            f"({'; '.join(examples)}); give the true ones with --design."
        )


def format_fractions(layer: Summary) -> str:
    causes = {
        "random": "random",
        "detection": _DETECTION_CAUSES.get(layer["gaps"], "beyond a limit of detection"),
        "batch": "absent from a whole batch",
    }
    fractions = layer["mechanisms"]
    parts = [f"{fractions[key]:.0%} {x}" for key, x in causes.items() if fractions[key] >= 0.005]
    return f"an estimated {', '.join(parts)}"


def format_curve(layer: Summary) -> str:
    curve = layer["detection_curve"]
    unit = " in log2 units" * (layer.get("scale") in ("log", "counts"))
    return (
        f"its midpoint at {curve['limit']:.3g} and a width of {abs(curve['width']):.2g}{unit}, "
        f"with {curve['random_rate']:.1%} of values missing at random"
    )
