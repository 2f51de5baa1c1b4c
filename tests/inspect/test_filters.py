"""The viewer's filter and `--where` take the same conditions, however they are typed."""

import pytest

import episodestore as es
from episodestore.inspect.columns import Columns
from episodestore.inspect.filters import passing
from episodestore.store.store import selection_of
from tests.cli.running import report, run

LONG = "x" * 300


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("filters") / "store.zarr"
    labels = [
        ("close jar", {"success": True, "distance": 0.25, "note": LONG + "a", "the pair": {"a": 1, "b": 2}}),
        ("close jar", {"success": False, "distance": 4, "note": LONG + "b"}),
        ("pour", {"success": False, "note": "a=b"}),
        ("pour", {"note": ""}),
    ]
    with es.Writer(path) as writer:
        for number, (task, attrs) in enumerate(labels):
            writer.add_episode({"obs": range(30 * (number + 1))}, task=task, attrs=attrs, terminated=number == 3)
    return es.open(path)


def filtered(store, text):
    return store.episodes["id"][passing(Columns(selection_of(store)), text)].tolist()


def where(store, text):
    return [row["id"] for row in report("ls", store.path, "--where", text)["episodes"]]


CONDITIONS = {
    "success=false": [1, 2],
    "success = false": [1, 2],
    "success =false": [1, 2],
    "success= false": [1, 2],
    "success==false": [1, 2],
    "success == FALSE": [1, 2],
    "success=False": [1, 2],
    "success != true": [1, 2, 3],
    "success=NULL": [3],
    "success != null": [0, 1, 2],
    "steps>50": [1, 2, 3],
    "length <= 60": [0, 1],
    "id>=2": [2, 3],
    "ending=Terminated": [3],
    'task = "close jar"': [0, 1],
    "distance<.5": [0],
    "scores.length_ratio > 1.5": [3],
    "length_ratio<0.5": [0],
    "note=a=b": [2],
    'note=""': [3],
    f"note={LONG}b": [1],
}


@pytest.mark.parametrize("text", CONDITIONS, ids=lambda text: text[:30])
def test_a_condition_means_the_same_in_both(store, text):
    assert filtered(store, text) == where(store, text) == CONDITIONS[text]


def test_a_filter_has_several_terms(store):
    assert filtered(store, "success = false  steps > 50 JAR") == filtered(store, '"close jar" 1') == [1]
    assert filtered(store, "") == [0, 1, 2, 3]
    assert filtered(store[2:], "distance>1") == []


def test_later_commits_build_on_what_was_read(path):
    with es.Writer(path) as writer:
        writer.extend({"steps": {"obs": [0]}, "task": f'say "a {number}"'} for number in range(3))
        columns = Columns(selection_of(es.open(path)))
        assert passing(columns, r'success=null task="say \"a 1\""').tolist() == [False, True, False]
        for id_, value, expected in [(0, True, [0]), (2, True, [0, 2]), (0, None, [2]), (1, True, [1, 2])]:
            writer.relabel(id_, attrs={"success": value})
            if value is None:
                writer.compact(keep_days=0)
            columns = Columns(selection_of(es.open(path)), columns)
            assert passing(columns, "success=true").nonzero()[0].tolist() == expected


def test_where_takes_a_whole_argument_as_one_condition(store):
    assert where(store, "task=close jar") == [0, 1]
    assert where(store, 'the pair={"b": 2, "a": 1}') == [0]
    assert where(store, "note=") == [3]


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("sucess!=true", "did you mean 'success'"),
        ("steps>many", "steps is a number"),
        ("steps=>5", "steps is a number"),
        ("ending=done", "an ending is one of"),
    ],
)
def test_what_can_never_match_is_refused_with_a_hint(store, text, hint):
    with pytest.raises(ValueError, match=hint):
        filtered(store, text)
    assert hint in run("delete", store.path, "--where", text, status=None).output
    assert es.open(store.path).version == store.version


@pytest.mark.parametrize("text", ["success =", ">5"])
def test_half_a_condition_is_refused(store, text):
    with pytest.raises(ValueError, match="needs a"):
        filtered(store, text)


def test_where_gives_an_attribute_named_like_a_column_its_due(path):
    with es.Writer(path) as writer:
        writer.extend({"steps": {"obs": [0]}, "attrs": {"id": 1 - number}} for number in range(2))
    assert where(es.open(path), "id=0") == where(es.open(path), "attrs.id<1") == [1]
    assert "is an attribute too" in run("ls", path, "--where", "id<1", status=None).output
