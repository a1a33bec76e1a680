"""What the text of `[log] sql` says: which files it reads, and whether it can be a log at all."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import orjson

from clickprior.errors import InputError
from clickprior_training.logs.engine import connect

NAME = "[log] sql"
_FORMATS = {
    **dict.fromkeys(["read_parquet", "parquet_scan"], "parquet"),
    **dict.fromkeys(["read_csv", "read_csv_auto"], "csv"),
    **dict.fromkeys(["read_json", "read_json_auto", "read_ndjson", "read_ndjson_auto"], "json"),
}
_GENERATORS = {"unnest", "range", "generate_series", "json_each", "json_tree"}
_SKIPPING = {"ignore_errors", "store_rejects", "rejects_table", "rejects_scan"}
_CHANGING = {
    *("random", "uuid", "uuidv4", "uuidv7", "gen_random_uuid", "now", "today", "transaction_timestamp"),
    *("current_date", "current_timestamp", "get_current_timestamp", "localtimestamp", "current_localtimestamp"),
}
_USE_A_READER = "Read files with read_parquet('…'), read_csv('…') or read_json('…')."

Node = dict[str, Any]


class Read(NamedTuple):
    """One call that reads files. The spans are of the query's UTF-8 bytes."""

    format: str
    patterns: list[str]
    options: set[str]
    call_span: slice
    patterns_span: slice


class QueryText:
    def __init__(self, sql: str) -> None:
        self._bytes = sql.encode()
        statement = _only_statement(sql)
        nodes = list(_nodes(statement))
        _refuse_other_tables(nodes)
        _refuse_changing(nodes)
        calls = [node for node in nodes if node.get("type") == "TABLE_FUNCTION"]
        self.reads = [_read(call) for call in calls if _function(call["function"]) not in _GENERATORS]
        self.reads.sort(key=lambda read: read.call_span.start)
        self.is_ordered = any(modifier["type"] == "ORDER_MODIFIER" for modifier in statement["node"]["modifiers"])
        self.combines = any(node.get("type") in ("JOIN", "SET_OPERATION_NODE") for node in nodes)

    def call(self, read: Read, arguments: str) -> str:
        """The text of one call, with `arguments` in place of its patterns."""
        before = self._bytes[read.call_span.start : read.patterns_span.start]
        return before.decode() + arguments + self._bytes[read.patterns_span.stop : read.call_span.stop].decode()

    def rewritten(self, arguments: Callable[[Read], str]) -> str:
        """The whole text, with other arguments in place of each call's patterns."""
        text = bytearray(self._bytes)
        for read in reversed(self.reads):
            text[read.patterns_span] = arguments(read).encode()
        return text.decode()


def with_paths(sql: str, resolve: Callable[[str], str]) -> str:
    return QueryText(sql).rewritten(lambda read: literals([resolve(pattern) for pattern in read.patterns]))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def literals(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(literal, texts))}]"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _only_statement(sql: str) -> Node:
    with connect() as connection:
        tree = orjson.loads(connection.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()[0][0])
    if tree.get("error_type") == "parser":
        line = sql[: int(tree.get("position", len(sql)))].count("\n") + 1
        raise InputError(f"{NAME}, line {line}: {tree['error_message']}. Write it in DuckDB's SQL.")
    if tree["error"] or len(tree["statements"]) != 1:
        raise InputError(f"{NAME}: must be one SELECT, and nothing else. Name its steps with WITH.")
    statement: Node = tree["statements"][0]
    return statement


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _function(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def _span(node: Node) -> slice:
    return slice(node["query_location"], node["query_location"] + node["query_location_length"])


def _refuse_other_tables(nodes: list[Node]) -> None:
    """The engine would take an unknown name for a file, which nothing would then watch for changes."""
    steps = {step["key"].lower() for node in nodes if "cte_map" in node for step in node["cte_map"]["map"]}
    for node in nodes:
        if node.get("type") == "BASE_TABLE" and node["table_name"].lower() not in steps:
            raise InputError(f"{NAME}: there is no table {node['table_name']!r}. {_USE_A_READER}")


def _refuse_changing(nodes: list[Node]) -> None:
    for node in nodes:
        name = _function(node) or ".".join(node.get("column_names", [])).lower()
        is_keyword = name.startswith(("current_", "local"))  # these need no brackets
        if name in _CHANGING and (is_keyword or _function(node)):
            raise InputError(
                f"{NAME}: {name} differs from run to run, and the same files must give the same log. "
                "Write the date out, or sample by a hash, such as `hash(user_id) % 10 = 0`."
            )
        if node.get("sample") and node["sample"].get("seed", -1) in (-1, None):
            raise InputError(f"{NAME}: a sample differs from run to run. Give it a seed, with REPEATABLE (1).")


def _read(call: Node) -> Read:
    name = _function(call["function"])
    if name not in _FORMATS:
        raise InputError(f"{NAME}: cannot read from {name}(). {_USE_A_READER}")
    first, *others = call["function"]["arguments"] or [{"expression": {}}]
    given = first["expression"]
    items = [item["expression"] for item in given["arguments"]] if _function(given) == "list_value" else [given]
    if not items or any(item.get("literal", {}).get("kind") != "STRING" for item in items):
        raise InputError(f"{NAME}: {name}() needs a path in single quotes first, or a list of them.")
    options = {
        (other["name"] or "".join(other["expression"].get("left", {}).get("column_names", []))).lower()
        for other in others
    }
    if skipping := sorted(options & _SKIPPING):
        raise InputError(f"{NAME}: {skipping[0]} would skip bad rows unseen. Remove it, and correct the rows.")
    return Read(_FORMATS[name], [item["literal"]["text"] for item in items], options, _span(call), _span(given))
