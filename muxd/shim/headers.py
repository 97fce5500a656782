"""The headers that say where an answer came from."""

SERVED_FROM = "X-Muxd-Served-From"


def from_memory(trouble: str) -> dict[str, str]:
    headers = {
        "Content-Type": "application/json",
        "Cache-Control": "no-cache, private",
        SERVED_FROM: "memory",
    }
    if trouble:
        text = "".join(c if " " <= c <= "~" and c not in '"\\' else "'" for c in trouble[:200])
        headers["Warning"] = f'299 - "muxd is answering from memory, which may be old: {text}"'
    return headers
