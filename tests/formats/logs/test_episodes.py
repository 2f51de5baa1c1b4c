import numpy as np
import pytest

from episodestore.errors import UsageError
from tests.formats.array_sets import imported
from tests.formats.logs.reading import column, read, refused


def lines(text):
    return text.replace(" ", "\n") + "\n"


def seen(found):
    """Return each episode's observations, then its final one, as plain numbers."""
    result = []
    for episode in found:
        (name,) = (name for name in episode.steps if name.startswith("obs"))
        final = [] if episode.final is None else [episode.final[name]]
        result.append(np.ravel([*episode.steps[name], *final]).tolist())
    return result


@pytest.mark.parametrize(
    "header",
    [
        "s,a,r,s2",
        "s_0,a_0,r,s2_0",
        "s0,a0,r,next_s0",
        "s,a,r,s'",
        "s,a,r,s_",
        "s,a,r,sp",
        "s,a,r,ns",
        "s1,a,r,s2",
        "s_t,a_t,r_t,s_t+1",
        "o,a,r,o2",
        "obs,act,rew,obs2",
        "obs_0,action,reward,obs2_0",
        "obs1_0,action,reward,obs2_0",
        "State,Action,R,NextState",
    ],
)
def test_short_names_are_read_as_their_writer_meant_them(tmp_path, header):
    found = read(tmp_path, lines(f"{header} 1,7,0.5,2 2,8,1.5,3"))
    assert seen(found) == [[1, 2, 3]]
    assert np.ravel(column(found, "action")).tolist() == [7, 8]
    assert column(found, "reward") == [[0.5, 1.5]]
    assert len(found[0].steps) == 3


@pytest.mark.parametrize(
    ("header", "fields"),
    [
        ("s,v,a", {"obs/s", "obs/v", "obs/a"}),
        ("r,g,b", {"obs/r", "obs/g", "obs/b"}),
        ("obs1,obs2,obs3", {"obs"}),
        ("obs_1,obs_2,action", {"obs", "action"}),
        ("s1,s2,x", {"obs/s", "obs/x"}),
    ],
)
def test_letters_and_numbers_that_mean_something_else_are_observations(tmp_path, header, fields):
    (episode,) = read(tmp_path, lines(f"{header} 1,2,3 2,3,4"))
    assert set(episode.steps) == fields


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x,is_first 1,1 2,0 3,1", [[1, 2], [3]]),
        ("x,episode_starts 1,True 2,False 3,True", [[1, 2], [3]]),
        ("x,episode_end 1,0 2,1 3,0", [[1, 2], [3]]),
        ("x,Épisode 1,1.1 2,1.1 3,1.10", [[1, 2], [3]]),
        ("x,episode 1,1 2,1 3,warmup", [[1, 2], [3]]),
        ("x,trial,episode 1,0,0 2,0,0 3,0,1", [[1, 2], [3]]),
        ("x,time 1,0.001 2,0.1 3,0.002 4,0.1", [[1, 2], [3, 4]]),
        ("x,step,episode_step 1,0,0 2,1,1 3,2,0", [[1, 2], [3]]),
        ("x,step 1,5 2,6 3,0 4,1", [[1, 2], [3, 4]]),
        ("x,agent_id,step 1,0,0 2,1,0 3,0,1 4,1,1", [[1, 3], [2, 4]]),
        ("x,episode,step 1,0,0 2,0,1 3,1,0 4,0,0 5,0,1", [[3], [1, 2], [4, 5]]),
        ("x,episode,step 1,0,0 2,0,1 3,1,0 4,0,2", [[3], [1, 2, 4]]),
        ("x,episode,done 1,0,1 2,1,0 3,0,1 4,1,1", [[1], [3], [2], [4]]),
        ("x,next_x 1,2 2,3 7,8", [[1, 2, 3], [7, 8]]),
        ("x,time 1,23:59:59 2,00:00:00 3,00:00:01", [[1, 2, 3]]),
        ("x,seq 1,0 2,1 3,2", [[1, 2, 3]]),
        ("x,reset,done 1,1,0 2,0,1 3,1,0", [[1, 2], [3]]),
    ],
)
def test_whatever_marks_episodes_is_used(tmp_path, text, expected):
    found = read(tmp_path, lines(text))
    finals = [[episode.final["obs/x"]] if episode.final else [] for episode in found]
    assert [steps + final for steps, final in zip(column(found, "obs/x"), finals)] == expected


@pytest.mark.parametrize(
    "text",
    [
        "x,episode,step,done 3,0,2,1 1,0,0,0 2,0,1,0 5,1,1,1 4,1,0,0",
        "x,episode,step 1,0,0 4,1,0 2,0,1 3,0,2 5,1,1",
        "x,step,done 5,1,1 4,0,0 3,2,1 2,1,0 1,0,0",
        "x,step,done 2,1,0 5,4,1 1,0,0 4,3,0 3,2,1",
        "x,time,done 5,9.9,1 4,7.2,0 3,0.3,1 2,0.2,0 1,0.1,0",
        "x,ep,time 3,0,2024-03-01T10:00:02 2,0,2024-03-01T10:00:01 1,0,2024-03-01T10:00:00 4,1,10:00 5,1,10:01",
        "x,episode,date 1,0,30/01/2024 2,0,31/01/2024 3,0,01/02/2024 5,1,04/02/2024 4,1,03/02/2024",
        "x,episode,date 1,0,1/30/2024 2,0,1/31/2024 3,0,2/1/2024 4,1,2/3/2024 5,1,2/4/2024",
    ],
)
def test_rows_out_of_order_are_put_in_order(tmp_path, text):
    assert column(read(tmp_path, lines(text)), "obs/x") == [[1, 2, 3], [4, 5]]


def answers(**settings):
    return {"settings": settings}


@pytest.mark.parametrize(
    ("text", "cause", "answer", "expected"),
    [
        ("obs,run 1,0 2,0 3,1", "--split-on run", {"split_on": ["run"]}, [[1, 2], [3]]),
        ("obs,run 1,0 2,0 3,1", "columns=run:run", answers(columns="run:run"), [[1, 2, 3]]),
        ("obs,take,done 1,0,0 2,0,0 3,1,1", "--split-on take", {"split_on": ["take"]}, [[1, 2], [3]]),
        ("obs,task 1,a 2,a 3,b", "--split-on task", {"split_on": ["task"]}, [[1, 2], [3]]),
        ("obs,reset 1,1 2,0 3,1 4,0", "--split-on reset", {"split_on": ["reset"]}, [[1, 2], [3, 4]]),
        ("obs,not_done 1,1 2,0 3,1", "--split-on not_done", {"split_on": ["not_done"]}, [[1, 2], [3]]),
        ("obs,finished 1,0 2,1 3,0", "--split-on finished", {"split_on": ["finished"]}, [[1, 2], [3]]),
        (",obs 0,1 1,2 0,3", "columns=column 1:step", answers(columns="column 1:step"), [[1, 2], [3]]),
        ("obs,y 1,0 2,0 obs,y 3,0", "repeats=cut", answers(repeats="cut"), [[1, 2], [3]]),
        ("obs,y 1,0 2,0 #episode 3,0", "repeats=join", answers(repeats="join"), [[1, 2, 3]]),
        ("obs,y 1,0 2,0  3,0 4,0  5,0", "an empty line", answers(repeats="cut"), [[1, 2], [3, 4], [5]]),
        ("obs,ep 1,0 2,0 3,1 4,0", "repeats=cut", answers(repeats="cut"), [[3], [1, 2], [4]]),
        ("obs,ep 1,0 2,0 3,1 4,0", "repeats=join", answers(repeats="join"), [[3], [1, 2, 4]]),
        ("obs,time 1,0 2,1 4,5 3,4.9 5,6", "order=time", answers(order="time"), [[1, 2, 3, 4, 5]]),
        ("obs,time 1,0 2,1 4,5 3,4.9 5,6", "order=file", answers(order="file"), [[1, 2, 4, 3, 5]]),
        ("obs,arm,step 1,l,0 2,r,0 3,l,1 4,r,1", "NAME:env", answers(columns="arm:env"), [[1, 3], [2, 4]]),
        ("obs_0,obs2_0 1,2 5,6", "columns=obs2:next_obs", answers(columns="obs2:next_obs"), [[1, 2], [5, 6]]),
        ("x,action,r 1,0,2", "columns=r:reward", answers(columns="r:reward"), [[1]]),
        ("prev_obs,action,obs 1,0,2", "obs:next_obs", answers(columns="prev_obs:obs,obs:next_obs"), [[1, 2]]),
        ("obs,action,reward 1,0, 2,1,5", "pairing=next", answers(pairing="next"), [[1, 2]]),
        ("obs,action,step_type 1,0,0 2,1,2 3,0,0 4,1,2", "pairing=final", answers(pairing="final"), [[1, 2], [3, 4]]),
        ("obs,action 1, 2,1 3, 4,1", "pairing=next", answers(pairing="next"), [[1, 2], [3, 4]]),
        ("ep,obs,action 0,1, 0,2,1 1,3,1 1,4,1", "pairing=same", answers(pairing="same"), [[1, 2], [3, 4]]),
    ],
)
def test_a_log_with_two_readings_names_the_argument_for_each(tmp_path, text, cause, answer, expected):
    refused(tmp_path, lines(text), cause)
    assert seen(read(tmp_path, lines(text), **answer)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "obs,action,reward,done 1,,, 2,7,0.5,0 3,8,1.5,1 4,,, 5,9,2.5,0",
        "obs,action,reward,done 1,None,0,False 2,7,0.5,False 3,8,1.5,True 4,None,0,False 5,9,2.5,False",
        "obs,action,reward,done 1,7,0.5,0 2,8,1.5,1 3,,, 4,9,2.5,0 5,,,",
        "obs,action,reward,done 1,7,0.5,0 2,8,1.5,0 3,,,1 4,9,2.5,0 5,,,0",
        "ep,obs,action,reward,done 0,1,7,0.5,0 0,2,8,1.5,1 0,3,,,1 1,4,9,2.5,0 1,5,,,",
        "ep,obs,action,reward,done 0,1,7,,0 0,2,8,0.5,0 0,3,,1.5,1 1,4,9,,0 1,5,,2.5,0",
        "env,obs,action,reward,done 0,1,,, 1,4,,, 0,2,7,0.5,0 0,3,8,1.5,1 1,5,9,2.5,0",
    ],
)
def test_a_row_for_the_reset_or_the_end_is_no_step(tmp_path, path, text):
    (tmp_path / "log.csv").write_text(lines(text))
    store, _ = imported(tmp_path / "log.csv", path)
    assert [episode["obs"].tolist() for episode in store] == [[1, 2], [4]]
    assert [episode.final["obs"] for episode in store] == [3, 5]
    assert [episode["action"].tolist() for episode in store] == [[7, 8], [9]]
    assert [episode["reward"].tolist() for episode in store] == [[0.5, 1.5], [2.5]]
    assert [episode.terminated for episode in store] == [True, False]
    assert store.signature["action"].dtype == np.int64


def test_reset_rows_alone_part_episodes_and_lose_nothing(tmp_path):
    found = read(tmp_path, lines("time,obs,action,reward,cost 0,1,nan,, 1,2,0.5,1,6 2,3,nan,, 3,4,0.25,2,7"))
    assert seen(found) == [[1, 2], [3, 4]]
    assert column(found, "cost") == [[6], [7]]
    assert column(found, "time") == [[0], [2]]
    assert found[0].attrs == {"last_row": {"time": 1}}


def test_a_reset_row_beside_next_observations_is_no_step(tmp_path):
    found = read(tmp_path, lines("obs,action,next_obs 1,, 1,7,2 2,8,3"))
    assert seen(found) == [[1, 2, 3]]


def test_commands_that_start_late_are_not_shifted(tmp_path):
    found = read(tmp_path, lines("obs,action 1, 2, 3,0.5"))
    np.testing.assert_array_equal(column(found, "action"), [[np.nan, np.nan, 0.5]])


def test_next_values_that_make_no_final_observation_are_kept(tmp_path):
    (episode,) = read(tmp_path, lines("x,y,action,next_x,next_action 1,5,0,2,1"))
    assert set(episode.steps) == {"obs/x", "obs/y", "action", "next_x", "next_action"}


def test_done_at_the_time_limit_is_a_timeout(tmp_path):
    found = read(tmp_path, lines("obs,done 1,1 2,0 3,1"), **answers(max_steps="2"))
    assert [episode.ending for episode in found] == ["terminated", "truncated"]


def test_a_timeout_in_a_printed_info_is_no_true_end(tmp_path):
    (episode,) = read(tmp_path, "obs,done,info\n1,0,{}\n2,1,{'TimeLimit.truncated': True}\n")
    assert episode.ending == "truncated"


def test_a_stated_rate_becomes_the_stores(tmp_path, path):
    (tmp_path / "log.csv").write_text(lines("x,fps 1,30 2,30"))
    store, _ = imported(tmp_path / "log.csv", path)
    assert store.attrs["fps"] == 30
    assert "obs/fps" not in store.signature


@pytest.mark.parametrize(
    "settings",
    [{"pairing": "late"}, {"columns": "y:z"}, {"columns": "x"}, {"order": "y"}, {"text": "y"}, {"encoding": "hex"}],
)
def test_a_slip_in_a_setting_is_refused(tmp_path, settings):
    with pytest.raises(UsageError, match="--set"):
        read(tmp_path, "x,reward\n1,2\n", settings=settings)


def test_a_done_that_is_set_on_most_rows_is_asked_about(tmp_path):
    text = "obs,action,done\n" + "".join(f"{row / 7},{row % 3},{int(row % 20 != 19)}\n" for row in range(60))
    refused(tmp_path, text, "--split-on done --set 'columns=done:not_done' if it does")
    inverted = read(tmp_path, text, split_on=["done"], settings={"columns": "done:not_done"})
    assert [(episode.length, episode.ending) for episode in inverted] == 3 * [(20, "terminated")]
    assert len(read(tmp_path, text, split_on=["done"])) == 58


def test_episode_numbers_decide_whether_a_done_on_most_rows_is_doubtful(tmp_path):
    inverted = "".join(f"{row // 20},{row / 7},{int(row % 20 != 19)}\n" for row in range(60))
    refused(tmp_path, "episode,obs,done\n" + inverted, "may hold 1 - done")
    short = "".join(f"{max(row, 1)},{row / 7},{int(row > 0)}\n" for row in range(60))
    assert len(read(tmp_path, "episode,obs,done\n" + short)) == 59
