"""Telling from a topic's name and type whether it is plainly a command."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
#: These three are matched against a name's words in lower case, with a space between them.
_COMMAND = re.compile(r"\b(cmds?|commands?|actions?|set ?points?)\b|\bjoint trajectory$")
# An action server's replies and a controller's state lie under names like a command's. A command may be joint states.
_REPORT = re.compile(r"\b(feedback|status|result|cancel|transition event|ack|echo|response|(?<!joint )states?)$")
_NOT_SENT = re.compile(r"\b(feedback|status|states?|measured|actual|plan|planned|display)\b")
_COMMAND_TYPE = re.compile(r".*(Commands?|Cmds?|Set[Pp]oint|JointTrajectory|JointJog|AckermannDrive)(Stamped)?")


def is_command(name: str, type: str) -> bool:
    words = _words(name)
    if _REPORT.search(words):
        return False
    if _COMMAND.search(words):
        return True
    last_part = _words(name.rpartition("/")[2])
    return bool(_COMMAND_TYPE.fullmatch(type)) and not _NOT_SENT.search(last_part)


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()
