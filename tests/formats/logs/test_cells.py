import numpy as np
import pytest

from tests.formats.logs.reading import column, read, refused

NAN = float("nan")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("(0.15)", -0.15),
        ("0.15-", -0.15),
        ("(1,234.50)", -1234.5),
        ("1'234.5", 1234.5),
        ("1 234.5", 1234.5),
        ("12,34,567.5", 1234567.5),
        ("1.5D-03", 0.0015),
        ("0x1F", 31),
        ("\u22122", -2),
        ("tensor(0.25, grad_fn=<AddBackward0>)", 0.25),
        ("array(0.25, dtype=float32)", 0.25),
        ("tf.Tensor(0.25, shape=(), dtype=float32)", 0.25),
        ("--", NAN),
    ],
)
def test_a_number_is_read_however_it_is_written(tmp_path, cell, expected):
    found = read(tmp_path, f'obs_0,obs_1\n1.5,"{cell}"\n2.5,0.5\n')
    np.testing.assert_array_equal(column(found, "obs"), [[[1.5, expected], [2.5, 0.5]]])


@pytest.mark.parametrize(
    "cell",
    [
        "[0.5 2. ]",
        "[ 5.e-01\n  2.e+00]",
        "(0.5, 2)",
        "(np.float64(0.5), np.int64(2))",
        "[tensor(0.5000), tensor(2.)]",
        "tensor([0.5000, 2.0000], device='cuda:0', grad_fn=<TanhBackward0>)",
        "Array([0.5, 2. ], dtype=float32)",
        "tf.Tensor([0.5 2. ], shape=(2,), dtype=float32)",
        "['0.5', '2']",
        "[0.5;2]",
        "0.5 2",
        "0.5;2",
        "0.5, 2.0",
    ],
)
@pytest.mark.parametrize("quote", ['"', ""])
def test_a_list_is_read_however_it_is_printed(tmp_path, cell, quote):
    if "\n" in cell or cell[0] == "0":
        quote = '"'
    found = read(tmp_path, "obs,reward\n" + f"{quote}{cell}{quote},1\n" * 2)
    assert column(found, "obs") == [[[0.5, 2], [0.5, 2]]]


def test_a_list_of_truth_values_is_read(tmp_path):
    assert column(read(tmp_path, "obs,reward\n[ True False],1\n"), "obs") == [[[1, 0]]]


def test_a_cell_may_be_very_long(tmp_path):
    values = [index / 8 for index in range(30_000)]
    (episode,) = read(tmp_path, "obs;note\n" + f"{values};{'x' * 200_000}\n" * 2)
    assert episode.steps["obs"][1].tolist() == values
    assert len(episode.steps["note"][0]) == 200_000


def test_an_empty_column_keeps_its_place_in_a_vector(tmp_path):
    found = read(tmp_path, "obs_0,obs_1,obs_2,note\n1,,3,\n4,,6,\n")
    np.testing.assert_array_equal(column(found, "obs"), [[[1, NAN, 3], [4, NAN, 6]]])
    assert list(found[0].steps) == ["obs"]


def test_large_integers_keep_every_digit(tmp_path):
    (episode,) = read(tmp_path, f"obs,hash,entropy,stamp\n1,{2**64 - 1},{2**100 + 1},{2**60 + 1}.0\n")
    assert [column([episode], name)[0][0] for name in ("hash", "entropy", "stamp")] == [
        2**64 - 1,
        str(2**100 + 1),
        2**60 + 1,
    ]


def test_a_column_shows_its_own_decimal_mark(tmp_path):
    found = read(tmp_path, "obs_0;obs_1\n1.234,5;0.5\n2.500;1.125\n")
    assert column(found, "obs") == [[[1234.5, 0.5], [2500, 1.125]]]


def test_words_that_include_a_truth_value_are_text(tmp_path):
    assert column(read(tmp_path, "obs,mode\n1,on\n2,off\n3,idle\n"), "mode") == [["on", "off", "idle"]]


def test_codes_and_file_names_are_text(tmp_path):
    found = read(tmp_path, "obs_x,code,obs_file\n1,3a,0001.png\n2,4b,0002.png\n")
    assert column(found, "code") == [["3a", "4b"]]
    assert column(found, "obs/file") == [["0001.png", "0002.png"]]


def test_a_text_cell_may_start_like_a_comment_or_a_total(tmp_path):
    found = read(tmp_path, "note,obs\nfine,1\n#2 slipped,2\nmax,3\n")
    assert column(found, "obs") == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("obs,reward\n[0.1 0.2 ... 0.8 0.9],1\n", "has lost entries"),
        ('x,reward\n"tensor([0.1, 0.2,  ..., 0.9])",1\n', "has lost entries"),
        ("x,...,y\n1,...,2\n", "has lost entries"),
        ("x,y\n1,#DIV/0!\n2,#DIV/0!\n3,4\n", "line 2 has '#DIV/0!'"),
        ("x,y\n1,[0.5 0.\n", "line 2 has '[0.5 0.'"),
        ("x,y\n1,5 mm\n2,0.5 m\n", "mixes units"),
        ("x,y\n1,50%\n2,50\n", "mixes units"),
        ("x,y\n1,(0.15)\n2,(0.25)\n", "in brackets"),
        ("obs_0,obs_1\n1,2 furlongs\n", "column 'obs_1' is part of 'obs'"),
        ("q0,q1\n1,low\n", "column 'q1' is part of 'obs/q'"),
        ("obs,reward\n{'x': 0.5},1\n", "--set text=obs"),
        ("obs,,action\n1,2,3\n", "column 2 has no name"),
        (f"obs_0,obs_1\n0.5,{2**60 + 1}\n", "too large for a float"),
        ("episode,x\n1.74681E+18,1\n1.74681E+18,2\n", "has lost digits"),
        ('x,y\n0.5,"1,2"\n', "one number or a list"),
        ("x,y\n0.5,100 200\n", "one number or a list"),
        ("0,1,2\n5,3,8\n", "--set header=yes"),
        ("time,obs,action\n0,,\n1,2,3\n", "no observation either"),
        ("x;y\n1.234;17\n", "--set decimal"),
        ("x,y\n1,2\n3,5\n4,7\n8,14\n", "line 5 holds the sums"),
        ("x,y,z\n1,2,3\n4,5", "remove the cut line"),
        ('x,task\n1,"open"\n2,"op', "line 3 opens a quote"),
    ],
)
def test_numbers_that_are_lost_or_in_doubt_are_refused(tmp_path, text, cause):
    refused(tmp_path, text, cause)


@pytest.mark.parametrize(
    ("text", "settings", "expected"),
    [
        ("0,1,2\n5,3,8\n", {"header": "yes"}, [[5, 3, 8]]),
        ("0,1,2\n5,3,8\n", {"header": "no"}, [[0, 1, 2], [5, 3, 8]]),
        ("0,1\n0.5,2\n", {}, [[0, 1], [0.5, 2]]),
        ("obs_0,obs_1,obs_2\n0,1,2\n0.5,1.5,2.5\n", {}, [[0, 1, 2], [0.5, 1.5, 2.5]]),
        (",obs\n0,1.5\n1,2.5\n", {}, [1.5, 2.5]),
        ("# obs_0 obs_1\n1.5 2\n3 4\n", {}, [[1.5, 2], [3, 4]]),
        ("obs_0,obs_1,,\n1,2,,\n", {}, [[1, 2]]),
        ("obs,5s,10s\n1,2,3\n", {}, [1]),
        ('{"seed": 3}\n{"obs": 1}\n{"obs": 2}\n{"obs": 3}\n{"mean": 2}\n', {}, [1, 2, 3]),
    ],
)
def test_the_steps_are_told_from_what_stands_around_them(tmp_path, text, settings, expected):
    found = read(tmp_path, text, settings=settings)
    assert column(found, "obs") == [expected]


def test_a_column_can_be_kept_as_text(tmp_path):
    found = read(tmp_path, "x,code\n1,007\n2,12\n3,A4\n", settings={"text": "Code"})
    assert column(found, "code") == [["007", "12", "A4"]]
