"""Where a hunt looks for faults in the ops that write into a cache."""

from collections.abc import Iterator

from runner.opspec.boundaries import Changes
from runner.opspec.search_space import SearchSpace


class CacheSearch(SearchSpace):
    def huge_pools(self) -> Iterator[Changes]:
        """Every slot that is written lies past 2^31 or 2^32 elements."""
        shape = self.shape
        page = shape.block_size * shape.num_kv_heads * shape.head_dim
        for idle in (2**31 // page, 2**32 // page):
            yield {"num_blocks": idle + 1 + 4 * shape.least_pages, "strided": False}
