"""Lets the rows of one library follow those of another.

Each has its own layout for strings, bytes and lists, and its own name for a list's item. pyarrow casts
between those. It also accepts the spare buffer that Polars gives a column of nulls, as arrow-rs does not.
"""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from forebay.errors import SourceError

LAYOUTS = [
    (pa.string(), pa.large_string(), pa.string_view()),
    (pa.binary(), pa.large_binary(), pa.binary_view()),
]


def in_one_layout(streams: Iterable[object], like: object) -> Iterator[object]:
    """The streams, in the layouts of the table `like`, or else in those of the first."""
    target = None if like is None else pa.struct(pa.schema(like))
    for stream in streams:
        try:
            reader = pa.RecordBatchReader.from_stream(stream)
        except pa.ArrowException as error:
            raise SourceError(f"could not read the input: {error}") from error
        found = pa.struct(reader.schema)
        target = found if target is None else target
        needs_cast = not found.equals(target, check_metadata=True) and _holds_same(found, target)
        yield reader.cast(pa.schema(target)) if needs_cast else reader


def _holds_same(found: pa.DataType, target: pa.DataType) -> bool:
    """Whether the types differ in nothing but layout."""
    if all(pa.types.is_list(it) or pa.types.is_large_list(it) for it in (found, target)):
        return _field_holds_same(found.value_field, target.value_field)
    if pa.types.is_struct(found) and pa.types.is_struct(target):
        has_same_names = [it.name for it in found] == [it.name for it in target]
        return has_same_names and all(map(_field_holds_same, found, target))
    return bool(found == target) or any(found in kinds and target in kinds for kinds in LAYOUTS)


def _field_holds_same(found: pa.Field, target: pa.Field) -> bool:
    # A cast would replace the metadata, which is all that tells one Enum of Polars from another.
    is_same_enum = not pa.types.is_dictionary(found.type) or found.metadata == target.metadata
    return is_same_enum and _holds_same(found.type, target.type)


def without_views(schema: pa.Schema) -> pa.Schema:
    """The schema with large strings and bytes in place of their views."""
    return pa.schema(map(_field_without_views, schema), schema.metadata)


def _field_without_views(field: pa.Field) -> pa.Field:
    return field.with_type(_type_without_views(field.type))


def _type_without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(map(_field_without_views, kind))
    if pa.types.is_list(kind):
        return pa.list_(_field_without_views(kind.value_field))
    if pa.types.is_large_list(kind):
        return pa.large_list(_field_without_views(kind.value_field))
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _type_without_views(kind.value_type), kind.ordered)
    return next((large for _, large, view in LAYOUTS if kind == view), kind)
