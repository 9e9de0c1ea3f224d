"""The one error with which the plugin stops vLLM from starting."""


class CannotFence(RuntimeError):
    def __str__(self) -> str:
        return f"kvfence cannot fence this server: {self.args[0]}."
