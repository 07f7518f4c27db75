import base64
import re
from xml.etree import ElementTree

import pandas as pd

from autonomy_gym.reporting.page import Page, is_our_page
from autonomy_gym.reporting.plotting import literal, panels

NAME = '<b x="1">$a_$ & 名前\x01'


def full_page():
    figure, (panel,) = panels(1, 1)
    panel.set_title(literal(NAME))
    page = Page(NAME)
    for add in (page.heading, page.verdict, page.paragraph, page.note):
        add(NAME)
    with page.folded(NAME):
        page.sentences([(NAME, NAME)])
        page.table(pd.DataFrame({NAME: [NAME, None, 1 / 3, 63300, f"1\n{NAME}"]}))
    page.figures({NAME: figure})
    return page


def test_names_stay_text_and_nothing_is_fetched():
    html = full_page().html()
    assert "<b " not in html
    assert "<script" not in html
    assert html.count("&lt;b x=&#34;1&#34;&gt;$a_$ &amp; 名前") == 14
    assert all(link.startswith("data:") for link in re.findall('(?:src|href)="(.*?)"', html))
    assert re.findall("<td>([^<&]+)</td>", html) == ["–", "0.3333", "63,300"]


def test_a_figure_is_saved_as_vectors_with_its_text():
    link = re.search('href="data:image/svg[^,]*,(.*?)" download="(.*?)"', full_page().fragment())
    svg = ElementTree.fromstring(base64.b64decode(link[1]))
    assert NAME.replace("\x01", r"\x01") in list(svg.itertext())
    assert link[2] == "b-x-1-a_-名前.svg"


def test_a_saved_page_is_known_again(tmp_path):
    assert is_our_page(Page("A").save(tmp_path / "new" / "a.html"))
    (tmp_path / "b.html").write_text("<html>autonomy-gym</html>")
    assert not is_our_page(tmp_path / "b.html")
