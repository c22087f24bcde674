"""The Kubernetes API's pagination rule, shared by the blocking and the async client. No I/O."""

from kyarn.api.constants import Json


def build_next_page_query(query: Json, page: Json) -> Json | None:
    """Returns the query for the page after `page`, which answered `query`, or None if that was the last page."""
    continue_token = page["metadata"].get("continue")
    return {**query, "continue": continue_token} if continue_token else None
