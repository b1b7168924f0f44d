from hypothesis import example, given
from hypothesis import strategies as st

from skysift.formats.text import read_text


@example(["<script>alert(1)</script>", "_$\\bad{$ 樹"], "utf-8")
@given(
    st.lists(st.text(st.characters(categories=["L", "N", "P", "S"]), max_size=8), max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_unicode_comes_back_as_it_was_written(tmp_path_factory, names, encoding):
    text = "".join(f"a.tif,520.0,33.0,565.0,78.0,{name}\n" for name in names) * 15
    (path := tmp_path_factory.getbasetemp() / "names.csv").write_bytes(text.encode(encoding))
    assert read_text(str(path)) == text
