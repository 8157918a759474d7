"""The sizes past which a model is refused. docs/limits.md explains them."""

# The sum of three extents or clamped run-time indices still fits a 32-bit ptrdiff_t.
INDEX_LIMIT = 2**29
MAX_EXTENT = INDEX_LIMIT - 1
MAX_ELEMENTS = 2**31 - 1
# What index arithmetic may reach unchecked: in a layer, on any target; and in int64_t, where extents are worked out.
NARROW_INDEX_LIMIT = 2**31 - 1
WIDE_INDEX_LIMIT = 2**62
SMALL_INT_LIMIT = 2**15 - 1  # a model that stays within it also builds where int has 16 bits
MAX_RANK = 32
# Static storage past 2 GiB does not link under the default code models.
MAX_STATIC_BYTES = 2**31 - 2**26
MAX_NODES = 200_000
MAX_NESTING = 24
MAX_CASES = 64  # the combinations of ranks that one node is built for
MAX_CASE_NESTING = 8  # nested subgraphs that are each built for several ranks
MAX_STATE_RANKS = 3  # the ranks that one value of a loop's state may take
MAX_BODY_BUILDS = 512  # builds of one loop's body, in search of the shapes of its state
MAX_FILE_BYTES = 2**31  # protobuf's own
NEWEST_IR_VERSION = 14
# The least room that is made for an extent which only the data decides, and nothing bounds.
LEAST_CAPACITY = 16
