"""Values that cannot be changed once read, all the way down."""

from collections.abc import Mapping
from typing import Annotated, Any, NoReturn, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict

Value = TypeVar("Value")


class FrozenDict(dict[str, Any]):
    """Unlike a MappingProxyType, it can be pickled and written as JSON."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("the cluster spec is frozen")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[type, tuple[dict[str, Any]]]:
        return FrozenDict, (dict(self),)


def freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    return tuple(map(freeze, value)) if isinstance(value, list | tuple) else value


def thaw(value: Any, keep_nulls: bool = True) -> Any:
    if isinstance(value, Mapping):
        return {key: thaw(item, keep_nulls) for key, item in value.items() if keep_nulls or item is not None}
    return [thaw(item, keep_nulls) for item in value] if isinstance(value, list | tuple) else value


FrozenMap = Annotated[Mapping[str, Value], AfterValidator(freeze)]


class Frozen(BaseModel):
    model_config = ConfigDict(
        frozen=True, validate_default=True, allow_inf_nan=False, defer_build=True, hide_input_in_errors=True
    )
