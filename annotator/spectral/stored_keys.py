"""Keep the JSON keys of stored homes for model fields that have another name in code."""

from pydantic import ConfigDict


def map_stored_keys(**keys_by_field: str) -> ConfigDict:
    """Return a `model_config` that reads and writes each named field under its stored key."""
    return ConfigDict(
        alias_generator=lambda field: keys_by_field.get(field, field),
        validate_by_name=True,
        serialize_by_alias=True,
    )
