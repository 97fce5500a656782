"""What every parser owes the author of bad input."""


def assert_fit_to_show(error, longest=1000):
    """One bounded line, which a terminal, a log and a gRPC status can all carry."""
    message = str(error)
    assert 0 < len(message) <= longest, f"a message of {len(message)} characters"
    assert message.isprintable(), ascii(message)
