"""The name of every key. The braces put all of a model's keys in one slot of a cluster."""


class Keys:
    """The Redis keys of one model."""

    def __init__(self, model: str) -> None:
        self.prefix = f"streamnb:{{{model}}}:"
        self.head = self.prefix + "head"
        self.positions = self.prefix + "positions"
        self.log = self.prefix + "log"
        self.tables = self.prefix + "tables"
        self.lock = self.prefix + "turn"
        self.next_holder = self.prefix + "next-turn"

    def table(self, name: str) -> str:
        return f"{self.prefix}table:{name}"

    def staged(self, attempt: str, name: str) -> str:
        return f"{self.prefix}staged:{attempt}:{name}"
