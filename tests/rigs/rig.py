"""Random takes of a rig that has every sort of field which may be missing, and a plain way to read them back."""

import numpy as np

import episodestore as es

MS = 10**6
SIGNATURE = {
    "action": es.Field((2,), "float32"),
    "obs/top": es.Field((16, 16, 3), "uint8", codec="video"),
    "obs/touch": es.Field((3,), "uint8", optional=True),
    "obs/wrist": es.Field((16, 16, 3), "uint8", codec="video", optional=True),
    "obs/points": es.Field((3, 2), "int16", ragged=True, optional=True, codec="zstd"),
    "grip": es.Field((2,), "float32", optional="entries"),
    "remark": es.Field((), "str", optional=True),
    "weight": es.Field((), "float32", per_episode=True, optional=True),
    "obs/force": es.Field((2,), "float32", stream=True),
    "obs/side": es.Field((16, 16, 3), "uint8", codec="video", stream=True),
    "obs/scan": es.Field((4,), "int32", ragged=True, stream=True),
    "event": es.Field((), "str", stream=True, max_age=0.15),
}


def value_of(field, luck):
    if field.dtype.kind == "U":
        return f"word {luck.integers(1000)}"
    if field.codec == "video":
        return np.full(field.shape, luck.integers(20, 235), np.uint8)
    shape = (luck.integers(field.shape[0] + 1), *field.shape[1:]) if field.ragged else field.shape
    value = luck.integers(1, 100, shape).astype(field.dtype)
    return np.ma.MaskedArray(value, luck.random(shape) < 0.3) if field.optional == "entries" else value


def take(signature, luck):
    """Return the arguments of `add_episode`."""
    length = int(luck.integers(2, 9))
    has_final = luck.random() < 0.5
    given = {"steps": {}, "values": {}, "streams": {}, "final": {} if has_final else None}
    given["times_ns"] = np.cumsum(luck.integers(80, 120, length)) * MS
    for name, field in signature.items():
        share = luck.choice([0, 0.6, 1]) if field.optional or field.stream else 1
        if not share:
            continue
        if field.stream:
            count = luck.integers(1, 30)
            times = np.sort(luck.integers(0, 100 * length + 200, count)) * MS
            given["streams"][name] = (times, [value_of(field, luck) for _ in range(count)])
        elif field.per_episode:
            given["values"][name] = value_of(field, luck)
        else:
            given["steps"][name] = [value_of(field, luck) if luck.random() < share else None for _ in range(length)]
            if has_final and field.observation and luck.random() < share:
                given["final"][name] = value_of(field, luck)
    return given


def record(writer, given, **ending):
    """Record the arguments of `add_episode` step by step, and return the recording, ended."""
    with writer.episode() as recording:
        for name, (times, values) in given["streams"].items():
            for time, value in zip(times, values):
                recording.push(name, value, time_ns=time)
        for step, time in enumerate(given["times_ns"]):
            recording.add({name: values[step] for name, values in given["steps"].items()}, time_ns=time)
        recording.end(final=given["final"], values=given["values"], **ending)
    return recording


def read_field(episode, name, field):
    """Return a field's values and mask with the final ones, and its readings, as lists."""

    def listed(values):
        return (values[:, 0, 0, 0] if field.kind == "image" else np.asarray(values)).tolist()  # Frames are flat.

    found = {"values": listed(episode.with_final(name))}
    if field.ragged or field.optional or field.stream:
        found["mask"] = episode.with_final(f"mask/{name}").tolist()
    if field.stream:
        times, values = episode.readings(name)
        found["readings"] = list(zip(times.tolist(), listed(values)))
    return found


def read(store):
    """Return each episode's fields and times, by id."""
    found = {}
    for episode in store:
        found[episode.id] = {name: read_field(episode, name, field) for name, field in store.signature.items()}
        found[episode.id]["times"] = {"values": None if episode.times_ns is None else episode.times_ns.tolist()}
    return found
