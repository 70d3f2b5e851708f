TEST = """
from hypothesis import given, settings, strategies as st

@pytest.mark.cassette
@pytest.mark.parametrize("prefix", "ab")
@settings(max_examples=25)
@given(st.lists(st.text(), min_size=8))
def test_any_text(prefix, words):
    assert ask(prefix + repr(words)) != "fallback"
"""


def test_it_replays_whatever_is_imported_and_in_ci(project):
    project.write(TEST)
    project.passes("-p", "_hypothesis_pytestplugin", "--cassette-record=missing")
    recorded = len(project.server.requests)
    project.write(f"WORDS = {[f'word {number}' for number in range(50)]}", "words.py")
    project.write("import words", "conftest.py")
    assert f"{recorded} replayed" in project.passes("-p", "_hypothesis_pytestplugin", CI="1")
    assert len(project.server.requests) == recorded > 2


def test_the_miss_of_an_inner_function_names_the_setting(project):
    inner = """
        from hypothesis import given, settings, strategies as st

        @pytest.mark.cassette
        def test_outer():
            @settings(derandomize=False)
            @given(st.text())
            def inner(text): ask(text)
            inner()
    """
    project.write(inner)
    assert "derandomize=True" in project.run().output
    project.write(TEST)
    assert "derandomize=True" not in project.run("-p", "_hypothesis_pytestplugin").output
