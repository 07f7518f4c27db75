"""TensorBoard's records, each with the description that torch's writer has no argument for."""

import html
import io
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from tensorboard.compat.proto import summary_pb2
from tensorboard.util.tensor_util import make_tensor_proto

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A card is 350 pixels wide, and scales a picture without smoothing it.
CARD_INCHES, PIXELS = 4.6, 700


def scalars(values: Mapping[str, float], descriptions: Mapping[str, str]) -> Any:
    """Those that are described. One record for all costs a tenth of one for each."""
    return summary_pb2.Summary(
        value=[
            _value(tag, "scalars", about, simple_value=values[tag])
            for tag, about in descriptions.items()
        ]
    )


def text(tag: str, paragraphs: Iterable[str], description: str) -> Any:
    tensor = make_tensor_proto("\n\n".join(map(_literal, paragraphs)))
    return summary_pb2.Summary(value=[_value(tag, "text", description, tensor=tensor)])


def picture(tag: str, figure: "Figure", description: str) -> Any:
    figure.set_figwidth(CARD_INCHES)
    dpi = PIXELS / CARD_INCHES
    figure.savefig(png := io.BytesIO(), format="png", dpi=dpi)
    width, height = (round(inches * dpi) for inches in figure.get_size_inches())
    image = {"width": width, "height": height, "encoded_image_string": png.getvalue()}
    return summary_pb2.Summary(value=[_value(tag, "images", description, image=image)])


def _value(tag: str, plugin: str, description: str, **content: Any) -> dict[str, Any]:
    # Without a data class, the default loader drops the description.
    data_class = {"scalars": "SCALAR", "text": "TENSOR", "images": "BLOB_SEQUENCE"}[plugin]
    metadata = {
        "plugin_data": {"plugin_name": plugin},
        "summary_description": _literal(description),
        "data_class": f"DATA_CLASS_{data_class}",
    }
    return {"tag": tag, "metadata": metadata, **content}


def _literal(plain: str) -> str:
    """TensorBoard reads text as Markdown."""
    return re.sub(r"[\\`*_\[\]]", r"\\\g<0>", html.escape(" ".join(plain.split()), quote=False))
