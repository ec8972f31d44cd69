"""Order rows of several tables when their timestamps cannot be trusted."""

from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

type RowKey = tuple[str, int]  # a table's name and an id in it


@dataclass(frozen=True)
class TimelineItem[Value]:
    key: RowKey
    timestamp: datetime
    value: Value
    predecessors: list[RowKey] = field(default_factory=list)  # rows known to be earlier


def sort_timeline[Value](items: Iterable[TimelineItem[Value]]) -> list[Value]:
    """Order each table's rows by id and after their `predecessors`; otherwise by timestamp."""
    queues: dict[str, deque[TimelineItem[Value]]] = defaultdict(deque)
    for item in sorted(items, key=lambda item: item.key[1]):
        queues[item.key[0]].append(item)

    def is_blocked(item: TimelineItem[Value]) -> bool:
        return any(
            (queue := queues.get(table)) and queue[0].key[1] <= row_id
            for table, row_id in item.predecessors
        )

    values = []
    while heads := [queue[0] for queue in queues.values() if queue]:
        next_item = min(heads, key=lambda item: (is_blocked(item), item.timestamp))
        values.append(queues[next_item.key[0]].popleft().value)
    return values
