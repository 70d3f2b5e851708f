"""The children's tests that need what Windows's Python under Wine does not have. All others run there."""

from fnmatch import fnmatch

# Patterns for the start of `file::test[id]`, without "test_" and ".py". A `?` stands for a bracket.
NEEDS = {
    "fork": [
        "children::a_miss_in_a_pool",
        "children::equal_requests_of_a_pool",
        "children::a_live_test_may_use_a_pool_that_was_forked",
        "children::a_fork_that_leaves",
        "children::a_patched_function_can_still_be_a_pools_job",
        "left_alone::a_fork_may_close",
        "left_alone::a_child_inherits_what_only_the_c_library_knows",
        "*?fork and exec",
        "*?posix_spawn",
        "*?preexec_fn",
    ],
    "curl": [
        "calls_to_own_servers::",
        "children::*curl",
        "children::a_child_records_and_replays?shell",
        "children::a_child_records_and_replays?grandchild",
        "children::a_child_that_outlives",
        "forward_proxy::curl",
        "forward_proxy::openssl",
        "forward_proxy::*upstream",
        "forward_proxy::a_client_",
        "forward_proxy::the_",
        "forward_proxy::a_stream",
        "forward_proxy::a_tunnel",
        "forward_proxy::a_page",
        "forward_proxy::no_key_is_written",
        "forward_proxy::a_grandchild",
        "forward_proxy::telemetry",
        "keys_in_a_replay::a_call_that_was_recorded_with_the_key",
        "left_alone::a_child_whose_cassette_has_been_freed",
        "under_gevent::",
    ],
    "a POSIX shell and its commands": [
        "children::a_child_records_and_replays?system",
        "children::outside_a_cassette",
        "children::a_python_child_whose_path_is_replaced",
        "keys_in_a_replay::a_child_has_the_key_only_when_recording?[!s]",
        "keys_in_a_replay::a_child_has_the_key_only_when_recording?s[uy]",
        "keys_in_a_replay::only_a_key_that_could_spend",
        "left_alone::system_is_the_real_one",
        "left_alone::another_user_may_read",
        "left_alone::neither_a_finished_child",
        "left_alone::the_first_child_does_not_block",
    ],
    "`pass_fds`": ["child_servers::a_uvicorn_app"],
    "a pyreqwest that reads SSL_CERT_FILE": ["forward_proxy::a_one_off_function_of_pyreqwest"],
    "node": ["node::"],
    "uvloop": ["*?uvloop"],
}


def need_of(item):
    name = f"{item.path.stem.removeprefix('test_')}::{item.name.removeprefix('test_')}"
    needs = (need for need, starts in NEEDS.items() if any(fnmatch(name, f"{start}*") for start in starts))
    return next(needs, None) if item.path.parent.name == "children" else None
