"""A test whose cassette cannot be opened fails alone."""


def test_a_bad_option_leaves_the_fixtures_of_later_tests_alone(pytester):
    pytester.makepyfile(
        """
        import pytest

        @pytest.mark.cassette(allow_breaks=["handoff"])
        def test_typo(prompt_cache): pass

        def test_next(prompt_cache): pass
        """
    )
    result = pytester.runpytest_subprocess("-p", "no:asyncio")
    result.assert_outcomes(errors=1, passed=1)
    result.stdout.fnmatch_lines(["*Did you mean 'hand-off'?"])
