"""Who has sent a request."""

from backend.cancellation import Cancellation


class Caller(Cancellation):
    """It is cancelled when the caller hangs up."""

    def __init__(self, user_agent: str | None) -> None:
        super().__init__()
        self.is_label_studio = (user_agent or "").startswith("heartex/")
        """Only Label Studio stores what it is sent. Any other caller simply gets every prediction that it asks for."""
