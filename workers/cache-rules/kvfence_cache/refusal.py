"""The one error with which a plugin stops its engine from starting."""


class CannotFence(RuntimeError):
    def __str__(self) -> str:
        return f"kvfence cannot fence this server: {self.args[0]}."
