from tests.cli.test_commands import cli  # noqa: F401
from tests.detection.bookings import bookings
from tests.made_up import lines


def test_from_keys_and_a_file_to_a_detector(cli):  # noqa: F811
    cli("ingest", "-", stdin=lines(bookings(range(40), labelled=False)))
    assert "checks alone" in cli("detector").out
    assert "of the latest 40 runs are suspected" in cli("suspected").out
    first, second = (item["run"]["id"] for item in cli("review", "--json").json()["items"][:2])

    assert "Reviewed 2 runs" in cli("review", stdin=b"p\nu\n?\nm\nf\ns\nq\n").out
    outcomes = [cli("runs", "show", run, "--json").json()["outcome"] for run in (first, second)]
    assert outcomes == ["failure", "unknown"]
    cli("runs", "outcome", first, "unknown", "--overrule")

    rows = "".join(f"{run['id']},{run['outcome']}\n" for run in bookings(range(39)))
    joined = cli("feedback", "-", stdin=f"run,outcome\n{rows}r77,pass\nr78,perhaps\n".encode())
    assert "Joined 39 rows: 26 passed, 13 failed" in joined.out and "runs: r77" in joined.out
    assert joined.code == 2 and "line 42" in joined.err
    assert "learned from 39 labels" in cli("detector").out
    assert "failure (inferred)" in cli("runs", "show", "r39").out
