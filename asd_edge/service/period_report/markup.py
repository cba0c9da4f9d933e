"""HTML as a tree, in which every string is text and never markup."""

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Content = Element | str | None


def create_element(tag: str, *children: Content, **attributes: object) -> Element:
    """Return an element. `tag` may have classes, as in `p.secondary`. None children are skipped."""
    name, *classes = tag.split(".")
    element = Element(name, {key.replace("_", "-"): str(v) for key, v in attributes.items()})
    if classes:
        element.set("class", " ".join(classes))
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + child
        elif child:
            element.text = (element.text or "") + child
    return element


def create_table(
    name: str, header: Sequence[str], rows: Iterable[Sequence[Content | list[Content]]]
) -> Element:
    """Return a table of the class `name`. A cell that is a list has several children."""
    head = create_element("tr", *(create_element("th", text, scope="col") for text in header))
    body = create_element("tbody")
    for row in rows:
        cells = (cell if isinstance(cell, list) else [cell] for cell in row)
        body.append(create_element("tr", *(create_element("td", *cell) for cell in cells)))
    return create_element(f"table.{name}", create_element("thead", head), body)


def create_detail(text: str | None) -> Element | None:
    """Return `text` as a secondary line, or None if it is empty."""
    return create_element("div.secondary", text, dir="auto") if text else None
