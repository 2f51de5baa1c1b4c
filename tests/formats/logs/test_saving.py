import json
import re
import unicodedata

import numpy as np
import pytest

from episodestore.errors import FormatError
from episodestore.formats.logs.reader import Logs
from tests.formats.array_sets import imported
from tests.formats.logs.reading import column, read
from tests.formats.reading import refusals, total

CLEAN = """episode,timestamp,obs_0,obs_1,action_x,action_y,reward,terminated,truncated,task
0,1746806462746505869,0.5,1.25,-1,2,0,false,false,öffne die Tür
0,1746806462746505870,1.5,1.125,3,4.5,1,true,false,öffne die Tür
1,1746806462746505871,2.5,-1e-05,5,6,0.5,false,true,close
"""
HEADER, *LINES = CLEAN.splitlines(keepends=True)
COMMAS = CLEAN.replace(",", ";").replace(".", ",")
OBJECTS = [
    {"episode": e, "timestamp": 1746806462746505869 + i, "obs": obs, "action": {"x": x, "y": y}, "reward": r}
    | {"terminated": i == 1, "truncated": i == 2, "task": "close" if e else "öffne die Tür"}
    for i, (e, obs, x, y, r) in enumerate(
        [(0, [0.5, 1.25], -1, 2, 0), (0, [1.5, 1.125], 3, 4.5, 1), (1, [2.5, -1e-5], 5, 6, 0.5)]
    )
]
JSONL = "".join(json.dumps(row) + "\n" for row in OBJECTS)
SAVED = {
    "semicolons and decimal commas": COMMAS,
    "quoted decimal commas": "".join('"' + line.replace(";", '","') + '"\n' for line in COMMAS.splitlines()),
    "Excel's sep line": "sep=;\n" + COMMAS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "padding": CLEAN.replace(",", " , "),
    "a BOM and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": CLEAN.replace("\n", "\r"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 with no BOM": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "titles": "Run 7, left arm\nExported,2024-01-02,,,,,,,,\n\n" + CLEAN,
    "units": HEADER + ",ns,rad,rad,m,m,,,,\n" + "".join(LINES),
    "comments and a footer": "# 30 Hz\n# " + CLEAN + "End of log\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,,,,,\n"),
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "a repeated header": HEADER.join(["", *LINES]),
    "letter case": HEADER.upper().replace("_", " ") + "".join(LINES).replace("true", "TRUE"),
    "whole numbers with a point": CLEAN.replace("\n0,", "\n0.0,"),
    "no-break spaces": CLEAN.replace(" ", "\xa0"),
    "numbers as text": JSONL.replace("0.5", '"0.5"'),
    "0 and 1": CLEAN.replace("true", "1").replace("false", "0.0"),
    "other names": CLEAN.replace("obs_0,obs_1", "observation[0],observation[1]").replace("action_", "action."),
    "accounting negatives": CLEAN.replace(",-1,", ",(1),").replace("-1e-05", "0.00001-"),
    "units in cells": CLEAN.replace(",0.5,1.25", ",0.5 m,1.25").replace(",1.5,", ",1.5m,").replace(",2.5,", ",2.5 m,"),
    "percentages": CLEAN.replace(",1,true", ",100%,true").replace(",0.5,false", ",50 %,false"),
    "units in names": CLEAN.replace("obs_0,obs_1", "obs_0 [rad],obs_1 (rad/s)").replace("reward", "Reward (points)"),
    "Spanish": COMMAS.replace("true", "VERDADERO").replace("false", "FALSO"),
    "Russian": COMMAS.replace("true", "ИСТИНА").replace("false", "ЛОЖЬ"),
    "R's letters": CLEAN.replace("true", "T").replace("false", "F"),
    "NumPy's scalars": CLEAN.replace(",1.25", ",np.float32(1.25)").replace("true", "np.True_"),
    "torch's scalars": CLEAN.replace(",4.5", ",\"tensor(4.5000, device='cuda:0')\"").replace("true", "tensor(True)"),
    "full-width digits": CLEAN.replace("1.25", "\uff11.\uff12\uff15"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "a totals row": CLEAN + "Total,,4.5,2.375,7,12.5,1.5,,,\n",
    "subtotals": HEADER + LINES[0] + LINES[1] + "0 Total,,2,2.375,2,6.5,1,,,\n" + LINES[2] + "Mean,,1,1,1,1,1,,,\n",
    "a header of two rows": ",,,,action,,,,,\n" + CLEAN.replace("action_x,action_y", "x,y"),
    "an appended file in another order": "".join([HEADER, *LINES[:2]])
    + "".join(",".join(line.strip().split(",")[::-1]) + "\n" for line in (HEADER, LINES[2])),
    "a code fence": f"```csv\n{CLEAN}```\n",
    "JSON Lines": JSONL,
    "JSON Lines from Windows": JSONL.replace("\n", "\r\n\r\n").replace("reward", "Reward").encode("utf-16"),
}


def test_a_clean_log_becomes_episodes(tmp_path, path):
    (tmp_path / "log.csv").write_text(CLEAN, "utf-8")
    store, _ = imported(tmp_path / "log.csv", path)
    first, second = store
    assert first["obs"].tolist() == [[0.5, 1.25], [1.5, 1.125]] and second["obs"].tolist() == [[2.5, -1e-5]]
    assert first["action"].tolist() == [[-1, 2], [3, 4.5]] and store.signature["action"].names == ("x", "y")
    assert first["timestamp"].tolist() == [1746806462746505869, 1746806462746505870]
    assert first.terminated and second.truncated and first.final is None and total(store, "reward") == 1.5
    assert (first.task, second.attrs) == ("öffne die Tür", {"episode": 1})


@pytest.mark.parametrize("way", SAVED)
def test_the_way_it_was_saved_makes_no_difference(tmp_path, way):
    assert repr(read(tmp_path, SAVED[way])) == repr(read(tmp_path, CLEAN))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1 2.5\n3   4\n", [[1, 2.5], [3, 4]]),
        ("1,5;2\n3;4\n", [[1.5, 2], [3, 4]]),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5\t2,5\n3,5\t4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ("obs_10,obs_2\n1,2\n", [[2, 1]]),
        ("obs_0;obs_1\n1.234,5;1,234\n", [[1234.5, 1.234]]),
        ('obs_0,obs_1\n"1,234.5",1.234\n', [[1234.5, 1.234]]),
        ('obs\n"[1, 2.5]"\n[ 3.  -4.e-01]\n', [[1, 2.5], [3, -0.4]]),
        ('obs,reward\n"(1, 2)",0\n"array([3., 4.], dtype=float32)",0\n"tensor([5, 6])",0\n', [[1, 2], [3, 4], [5, 6]]),
        ("obs;reward\n[1, 2, 3, 4];0\n", [[1, 2, 3, 4]]),
        ("obs_0,obs_1\n1,N/A\n,2\n", [[1, np.nan], [np.nan, 2]]),
        (",0,1\n0,1.5,2\n1,3,4\n", [[1.5, 2], [3, 4]]),
    ],
)
def test_numbers_are_read_as_they_were_meant(tmp_path, text, expected):
    np.testing.assert_array_equal(column(read(tmp_path, text), "obs"), [expected])


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,done\n1,0\n2,1\n3,0\n", {}, [[1, 2], [3]]),
        ("x,step\n1,0\n2,1\n3,0\n", {}, [[1, 2], [3]]),
        ("x,episode\n1,a\n2,b\n3,a\n", {}, [[2], [1, 3]]),
        ("x,env,done\n1,0,0\n2,1,0\n3,0,1\n4,1,0\n5,0,0\n", {}, [[1, 3], [2, 4], [5]]),
        ("x,Take,done\n1,7,1\n2,7,0\n3,8,0\n", {"split_on": ["Take"]}, [[1, 2], [3]]),
    ],
)
def test_episodes_end_where_the_columns_say(tmp_path, text, options, expected):
    assert column(read(tmp_path, text, **options), "obs/x") == expected


def test_the_last_next_observation_is_the_final_one(tmp_path):
    text = "state_0,action,next_state_0,done,timeout\n1,0,2,0,0\n2,1,3,1,1\n7,1,8,1,0\n"
    found = read(tmp_path, text)
    assert [(e.final["obs/state"].tolist(), e.ending) for e in found] == [([3], "truncated"), ([8], "terminated")]
    assert list(found[0].steps) == ["obs/state", "action"] and found[0].steps["action"][0].dtype == np.int64


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("a,b\n", "no row has numbers"),
        ("a,b\n1,2\n3,4\n5\n", "line 4 has 1 cells, not 2"),
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 cells, not 2"),
        ("a,b\n1,2\n3,oops\n5,6\n", "line 3 has 'oops'"),
        ("#DIV/0!,2\n3,4\n5,6\n", "line 1 has '#DIV/0!'"),
        ("obs,next_obs\n[1 2],[3 4]\n[3 4],[5]\n", "changes shape, first on line 3"),
        ("a,A\n1,2\n", "two columns are named 'a'"),
        ("reward,rew\n1,2\n", "all mean 'reward'"),
        ('a,b\n"1,234",2\n', "line 2 has '1,234' in column 'a', where ',' may mark decimals or thousands"),
        ("a;b\n1,5;1.234\n", "--set decimal"),
        ("speed\n1,5\n2,5\n", "decimal commas"),
        ('a,b\n1,"x\n2,y\n', "line 2 opens a quote"),
        ("a,done\n1,2\n", "line 2: 'done' must be 0, 1"),
        ("episode,a\n0,1\n,2\n", "line 3 has ''"),
        ('{"a": 1}\n{"a": 2', "line 2 is not one JSON object"),
        ('{"a": [[1]]}\n{"a": [[1, 2]]}', "(1, 2) on line 2"),
        ('{"obs": [[1], [2]], "rewards": [0, 1], "dones": [0, 1]}', "each row must be one step"),
    ],
)
def test_what_cannot_be_read_names_its_cause(tmp_path, text, cause):
    with pytest.raises(FormatError, match=re.escape(cause)):
        read(tmp_path, text)


def test_the_decimal_mark_can_be_given(tmp_path):
    for mark, value in (".", 1234), (",", 1.234):
        assert column(read(tmp_path, 'a,b\n"1,234",2\n', settings={"decimal": mark}), "obs/a") == [[value]]


@pytest.mark.parametrize("text", [CLEAN, COMMAS, JSONL], ids=["csv", "commas", "jsonl"])
def test_damage_raises_only_format_errors(tmp_path, text):
    assert refusals(Logs, tmp_path / "log.csv", tmp_path / "log.csv", 250, data=text.encode()) > 50


def test_a_log_that_has_grown_adds_only_its_new_episodes(tmp_path, path):
    for text in (HEADER + LINES[0] + LINES[1], CLEAN):
        (tmp_path / "log.csv").write_text(text, "utf-8")
        store, _ = imported(tmp_path / "log.csv", path)
    assert [len(episode) for episode in store] == [2, 1]


def test_a_grown_log_of_parallel_environments_adds_no_finished_episode_twice(tmp_path, path):
    text = "env,obs,done\n0,1,0\n1,2,0\n0,3,0\n1,4,1\n"
    for log in (text, text + "0,5,1\n"):
        (tmp_path / "log.csv").write_text(log)
        store, _ = imported(tmp_path / "log.csv", path)
    assert [episode["obs"].tolist() for episode in store if episode.terminated] == [[2, 4], [1, 3, 5]]


def test_a_flag_that_does_not_cut_stays_a_field(tmp_path):
    first, second = read(tmp_path, "run,obs,done\n0,1,1\n0,2,0\n1,3,1\n", split_on=["run"])
    assert (first.steps["done"], first.ending, second.ending) == ([1, 0], None, "terminated")


@pytest.mark.parametrize("name", ["Episode #", "Episode No.", "eps_id"])
def test_the_episode_column_has_many_spellings(tmp_path, path, name):
    (tmp_path / "log.csv").write_text(f"{name},obs,action\n1,0.5,0\n1,0.6,0\n2,0.7,1\n")
    assert [len(episode) for episode in imported(tmp_path / "log.csv", path)[0]] == [2, 1]


@pytest.mark.parametrize(
    ("now", "then"),
    [
        ("obs_0", "obs_0_next"),
        ("obs_0", "obs_next_0"),
        ("observation", "obs_next"),
        ("obs", "new_obs"),
        ("state", "State'"),
        ("speed", "speed_next"),
    ],
)
def test_no_spelling_of_next_puts_the_future_in_an_observation(tmp_path, now, then):
    (episode,) = read(tmp_path, f"{now},action,{then}\n1,0,2\n2,0,3\n")
    ((name, final),) = episode.final.items()
    assert set(episode.steps) == {name, "action"} and np.ravel(final).tolist() == [3]


def test_a_derivative_and_a_next_waypoint_are_observations(tmp_path):
    (episode,) = read(tmp_path, "x,x',to_next_waypoint\n1,2,3\n")
    assert set(episode.steps) == {"obs/x", "obs/x'", "obs/to_next_waypoint"}


def test_what_is_neither_seen_nor_done_stays_out_of_obs_and_action(tmp_path):
    (episode,) = read(tmp_path, "Unnamed: 0,x,action_0,action_logp,action_mask_0,return\n0,1,2,-0.5,1,9\n")
    assert set(episode.steps) == {"unnamed:_0", "obs/x", "action", "action_logp", "action_mask", "return"}
    assert column([episode], "action") == [[[2]]]


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("obs,next.reward,next.done\n1,5,1\n2,6,0\n", "terminated"),
        ('{"obs": 1, "done": 0, "next": {"reward": 5, "done": 1}}\n' * 2, "terminated"),
        ('{"obs": 1, "reward": 5, "done": 1, "info": {"TimeLimit.truncated": true}}\n' * 2, "truncated"),
    ],
)
def test_the_flags_of_lerobot_torchrl_and_gym_end_an_episode(tmp_path, text, ending):
    first, _ = read(tmp_path, text)
    assert (first.steps["reward"], first.ending) == ([5], ending)


def test_a_line_past_the_limit_is_refused_by_name(tmp_path):
    with pytest.raises(FormatError, match="line 2 is longer than the limit"):
        read(tmp_path, b"obs\n" + b"1," * (1 << 24) + b"1\n")


@pytest.mark.parametrize("encoding", ["gbk", "cp1251", "shift_jis"])
def test_another_alphabet_is_never_read_as_western_text(tmp_path, encoding):
    task = {"gbk": "打开抽屉", "cp1251": "открой дверь", "shift_jis": "ドアを開けて"}[encoding]
    saved = f"obs,task\n1,{task}\n".encode(encoding)
    with pytest.raises(FormatError, match="--set encoding="):
        read(tmp_path, saved)
    assert read(tmp_path, saved, settings={"encoding": encoding})[0].task == task


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_a_few_accents_are_read_in_any_usual_encoding(tmp_path, encoding):
    for task in ("µm", "€5", "±5°", "é è à ç", "señal", "größe"):
        assert read(tmp_path, f"obs,task\n1,{task}\n".encode(encoding))[0].task == task


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_first_accent_far_into_the_file_is_read(tmp_path, encoding):
    text = "episode,obs,task\n" + f"0,1,{'a' * 1000}\n" * 300 + "1,2,café\n"
    assert read(tmp_path, text.encode(encoding))[1].task == "café"


def test_a_real_joint_log_keeps_its_sums(shared, path):
    store, _ = imported(shared / "data/logs/unitree_z1_csv", path)
    (episode,) = store
    assert episode["obs"].shape == (2099, 12)
    np.testing.assert_allclose(episode["obs"].sum(0)[[0, 1, 9]], [728.63203883, 4061.74159795, 15557.1555494])


@pytest.mark.parametrize("header", ["obs_0, obs_1, action", "obs_0; obs_1; action", "obs_0,obs_1,action"])
def test_a_header_may_have_commas_where_numpy_parts_the_numbers_by_spaces(tmp_path, header):
    found = read(tmp_path, f"# {header}\n1.5 2.5 0.5\n3.5 4.5 0.25\n")
    assert column(found, "obs") == [[[1.5, 2.5], [3.5, 4.5]]] and column(found, "action") == [[0.5, 0.25]]
