"""The errors that are shown to users and that learners raise too."""


class UserError(Exception):
    """An error that the user can correct. The message says how."""


class InvalidValueError(UserError):
    """The option, setting or form field `parameter` has a value that is not accepted."""

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(parameter, message)
        self.parameter, self.message = parameter, message

    def __str__(self) -> str:
        return self.message


class InsufficientLabelsError(UserError):
    """The labels cover fewer than `minimum` of `quantity`, such as "classes"."""

    def __init__(self, quantity: str, minimum: int, message: str) -> None:
        super().__init__(message)
        self.quantity, self.minimum = quantity, minimum


class UntrainedLearnerError(UserError):
    def __init__(self) -> None:
        super().__init__("This learner has no weights yet. Call fit or load first.")


class TrainingDivergedError(UserError):
    def __init__(self, learning_rate: float) -> None:
        super().__init__(
            f"Training diverged at learning_rate={learning_rate:g}. Lower it: "
            f"--set learning_rate={learning_rate / 10:g}."
        )
        self.learning_rate = learning_rate
