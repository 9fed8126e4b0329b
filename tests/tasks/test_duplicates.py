from hypothesis import given, settings
from hypothesis import strategies as st

from evalharness.tasks.duplicates import normalize_text


@settings(max_examples=300)
@given(st.text(st.sampled_from("19-. aZ") | st.characters(max_codepoint=127, exclude_characters="&<")))
def test_ascii_fast_paths_match_the_unicode_path(text):
    assert normalize_text(text) == normalize_text(text + "\N{NO-BREAK SPACE}")
