"""How a check ends other than by passing. The report shows the message, so it is in our own words."""


class Failed(Exception):
    """The control worked, and the edit did not."""


class Inconclusive(Exception):
    """Something other than the edit got in the way."""
