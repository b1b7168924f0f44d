"""Pascal VOC XML. Corners are taken as written, as today's labelling tools mean them."""

from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException, ElementTree

from skysift.formats.labels.layer import CLASS, PIXELS, Label, Layer, NotLabelsError, is_true
from skysift.formats.text import read_text
from skysift.schemas import limits
from skysift.schemas.errors import InputError


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _number(element: Element, path: str) -> float:
    if not (text := _text(element, path)):
        raise KeyError(path)
    return float(text.replace(",", "."))


def read_voc(path: str) -> Layer:
    layer = Layer(path, (PIXELS,), classes_stated=True)
    try:
        root = ElementTree.fromstring(read_text(path, limits.XML_BYTES).strip() or "<annotation/>")
    except DefusedXmlException as error:
        raise InputError(f"{path} declares XML entities, which are not expanded.") from error
    except ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    for element in root.iter():
        element.tag = element.tag.rpartition("}")[2].lower()
    annotations = [root] if root.tag == "annotation" else root.findall("annotation")
    if not annotations:
        raise NotLabelsError(f"{path} is not Pascal VOC: it has no <annotation>.")
    for annotation in annotations:
        image = _text(annotation, "filename") or None
        sized = _text(annotation, "size/width") and _text(annotation, "size/height")
        layer.listed[image] = (
            (_number(annotation, "size/width"), _number(annotation, "size/height"))
            if sized
            else None
        )
        for item in annotation.findall("object"):
            x0, y0, x1, y1 = (
                _number(item, f"bndbox/{k}") for k in ("xmin", "ymin", "xmax", "ymax")
            )
            difficult = is_true(_text(item, "difficult"))
            layer.labels.append(
                Label((x0, y0, x1, y1), image, {CLASS: _text(item, "name")}, difficult)
            )
    return layer
