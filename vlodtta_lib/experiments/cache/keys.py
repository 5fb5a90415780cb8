"""Store keys: one digest for values and for the code behind them.

| value                                     | identified by                                                 |
| ----------------------------------------- | ------------------------------------------------------------- |
| module, class or function of this package | its module's source with all imports, and library versions    |
| the same of an installed library          | its name and the library's version                            |
| a user's module or class                  | its members                                                   |
| a user's function                         | its source, and the variables and modules that it refers to   |
| any other object                          | its class and state, as `copy` sees them                      |
"""

import contextlib
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, ModuleType

import numpy as np

from vlodtta_lib.experiments.cache import sources
from vlodtta_lib.experiments.cache.sources import PACKAGE

_SCALAR_TYPES = (type(None), bool, int, float, complex, str)


def compute_key(*values: object) -> str:
    return KeyBuilder().digest_value(values)


def is_library(module_name: str) -> bool:
    """Whether a module is part of Python or of an installed distribution."""
    top_name = module_name.partition(".")[0]
    if top_name == "__main__":
        return False
    if top_name in sys.modules:
        spec = getattr(sys.modules[top_name], "__spec__", None)
    else:
        spec = importlib.util.find_spec(top_name)
    if spec is None:
        return False
    if spec.origin in ("built-in", "frozen"):
        return True
    path = Path(spec.origin or next(iter(spec.submodule_search_locations or []), ""))
    is_installed = bool({"site-packages", "dist-packages"} & set(path.parts))
    return is_installed or path.is_relative_to(sysconfig.get_path("stdlib"))


class KeyBuilder:
    """Digests values recursively. `versions` collects the libraries that the digests depend on."""

    def __init__(self) -> None:
        self.versions: dict[str, str] = {}
        self._digests: dict[int, tuple[object, str]] = {}  # holds each value, so that its id is not reused
        self._extensions: set[str] = set()  # installed packages that subclass ours count as a user's code

    def digest_value(self, value: object) -> str:
        if type(value) in _SCALAR_TYPES:
            return ascii(value)
        if isinstance(value, bytes):
            return hashlib.sha256(value).hexdigest()
        if id(value) not in self._digests:
            self._digests[id(value)] = value, "cycle"
            components = ",".join(map(self.digest_value, self._list_components(value)))
            self._digests[id(value)] = value, hashlib.sha256(components.encode()).hexdigest()
        return self._digests[id(value)][1]

    def describe_libraries(self, *import_names: str) -> str:
        versions: dict[str, str] = {}
        for name in sorted(import_names):
            versions |= sources.get_library_versions(name)
        self.versions |= versions
        return str(versions)

    def _list_components(self, value: object) -> list[object]:
        if isinstance(value, list | tuple) and type(value) in (list, tuple):
            return ["sequence", *value]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(map(self.digest_value, value))]
        if type(value) is dict:
            return ["dict", *value.items()]
        if isinstance(value, ModuleType):
            return self._describe_module(value.__name__) or [_select_members(vars(value))]
        if isinstance(value, type):
            return self._describe_class(value)
        if isinstance(value, FunctionType):
            return self._describe_function(value)
        if isinstance(value, property):
            return [value.fget, value.fset]
        return _describe_instance(value)

    def _describe_module(self, name: str) -> list[object]:
        """Identify a module of this package or of a library. The result is empty for a user's module."""
        top_name = name.partition(".")[0]
        if top_name == PACKAGE:
            digests = sources.digest_modules(name)
            imports = {imported for module in digests for imported in sources.read_module(module).imports}
            libraries = (imported for imported in imports if not imported.startswith(PACKAGE))
            return [name, str(digests), self.describe_libraries(*libraries)]
        if top_name not in self._extensions and is_library(name):
            return [name, self.describe_libraries(top_name)]
        return []

    def _describe_class(self, cls: type) -> list[object]:
        if any(base.__module__.startswith(f"{PACKAGE}.") for base in cls.__mro__):
            self._extensions.add(cls.__module__.partition(".")[0])
        definition = self._describe_module(cls.__module__) or [cls.__bases__, _select_members(vars(cls))]
        return [cls.__name__, *definition]

    def _describe_function(self, function: FunctionType) -> list[object]:
        module_name = function.__globals__.get("__name__", "__main__")
        module = self._describe_module(module_name)
        if not module:
            return self._describe_user_function(function)
        # A function that a library returned, such as a decorator's wrapper, may hold a user's values.
        closure = [] if module_name.startswith(PACKAGE) else _read_closure(function)
        return [*module, function.__qualname__, getattr(function, "__wrapped__", closure)]

    def _describe_user_function(self, function: FunctionType) -> list[object]:
        code, namespace = function.__code__, function.__globals__
        closure = _read_closure(function)
        bound_values = [
            function.__defaults__,
            function.__kwdefaults__,
            closure,
            _select_members(vars(function)),
        ]
        if code.co_qualname.startswith("__create_fn__") or "_tuple_new" in namespace:
            return [code.co_name, code.co_varnames, *bound_values]  # generated by dataclass or namedtuple

        source = sources.read_function(code, namespace.get("__package__") or "")
        names = {name for inner_code in sources.walk_code(code) for name in inner_code.co_names}
        if source.global_names is None:  # without the text, any name may be a variable or an import
            variable_names, import_names = names, names & sys.modules.keys()
        else:
            variable_names, import_names = names & source.global_names, set(source.imports)
        variables = {name: namespace[name] for name in sorted(variable_names) if name in namespace}
        modules = [value for value in variables.values() if isinstance(value, ModuleType)]
        for module in modules:  # grows, to reach `iwe` in `vlodtta_lib.detection.iwe.entropy(...)`
            if module.__name__.startswith(PACKAGE):
                submodule_names = (f"{module.__name__}.{name}" for name in sorted(names))
                modules += [sys.modules[name] for name in submodule_names if name in sys.modules]
        imports = [self._describe_import(name) for name in sorted(import_names)]
        return [source.digest, *bound_values, variables, modules, imports]

    def _describe_import(self, name: str) -> object:
        if name.startswith(PACKAGE) and not sources.is_package_module(name):
            return None  # an attribute of a module
        with contextlib.suppress(ImportError):  # an attribute, or an optional import
            return self._describe_module(name) or importlib.import_module(name)
        return None


def _select_members(namespace: Mapping[str, object]) -> dict[str, object]:
    """Omit Python's own entries, such as docstrings, annotations and line numbers. Special methods stay."""
    return {
        name: member
        for name, member in sorted(namespace.items())
        if not name.startswith("__annotate" if callable(member) else "__")
    }


def _describe_instance(value: object) -> list[object]:
    """Return an object's state. One that cannot be copied, such as a lock, is identified by its class."""
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        tensor_bytes = value.detach().cpu().to_dense().contiguous().view(-1).view(torch.uint8)
        return [str(value.dtype), tuple(value.shape), tensor_bytes.numpy().tobytes()]
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return [str(value.dtype), value.shape, value.tobytes()]
    if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):
        return [type(value), value.__wrapped__]
    try:
        reduced = value.__reduce_ex__(4)
    except Exception:
        return [type(value), dict(value) if isinstance(value, Mapping) else None]
    if isinstance(reduced, str):
        return [getattr(value, "__module__", None), reduced]
    return [list(item) if isinstance(item, Iterator) else item for item in reduced]


def _read_closure(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # a variable that has not been assigned yet
            values.append(cell.cell_contents)
    return values
