import base64
import io
import re

import numpy as np
from PIL import Image

from stillscan.reporting import blocks
from stillscan.reporting.page import write_page


def test_text_is_escaped_everywhere(tmp_path):
    text = '"><script>x</script>'
    parts = [
        blocks.notice(text),
        blocks.paragraph(text),
        blocks.facts({text: text}),
        blocks.table([{text: text}]),
        blocks.link(text, text),
        blocks.row(blocks.image(np.eye(2), text)),
        text,
    ]
    write_page(tmp_path / "a.html", text, {text: parts})
    assert "<script" not in (tmp_path / "a.html").read_text()


def test_a_picture_is_embedded_with_its_window():
    block = blocks.image(np.array([[-500, 0], [200, 5000]], np.int16), "", window=(0, 1000))
    data = base64.b64decode(re.search(r'base64,([^"]+)', block)[1])
    assert np.asarray(Image.open(io.BytesIO(data))).tolist() == [[0, 0], [51, 255]]
