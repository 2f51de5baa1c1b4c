import episodestore as es


def write(path, episodes, signature=None, tasks=None):
    with es.Writer(path, signature) as writer:
        writer.extend({"steps": steps, "task": task} for steps, task in zip(episodes, tasks or [""] * len(episodes)))
    return es.open(path)
