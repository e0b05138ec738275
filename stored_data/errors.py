"""The error for bad input, which the readers of users' files raise too."""

LONGEST_WORD, LONGEST_LINE = 600, 3000


def shortened(message: str) -> str:
    """The message without the middle of any huge name or line, which it may have from a user's file."""

    def cut(text: str, longest: int) -> str:
        return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 :]}"

    lines = (" ".join(cut(word, LONGEST_WORD) for word in line.split(" ")) for line in message.split("\n"))
    return "\n".join(cut(line, LONGEST_LINE) for line in lines)


class InputError(ValueError):
    """The data or the config is wrong. Exit status 2."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(shortened(item) if isinstance(item, str) else item for item in arguments))
