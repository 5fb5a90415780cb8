"""Digests of source code. `digest_source` is the only mechanism: a hash of the syntax tree without prose.

It is applied to whole modules of this package (`digest_modules`) and to single functions of a user
(`read_function`). Installed libraries are identified by their versions.
"""

import ast
import contextlib
import functools
import hashlib
import importlib.metadata
import importlib.util
import linecache
import symtable
import sys
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from types import CodeType

from vlodtta_lib import IMPORTED_AT

PACKAGE = "vlodtta_lib"
# These locate, fetch, validate and report. What they decide enters a key as a value, such as a file's digest.
_IGNORED_MODULES = {
    f"{PACKAGE}.{name}"
    for name in ("atomic_io", "digests", "downloads", "errors", "escaping", "paths", "validation")
} | {f"{PACKAGE}.runtime.progress"}
_IGNORED_LIBRARIES = {"httpx", "huggingface_hub", "platformdirs", "pydantic", "requests", "tqdm", "yaml"}
# The distributions behind an import. `packages_distributions` is the general way, but takes a second.
_DISTRIBUTION_NAMES = {
    "PIL": ("pillow",),
    "cv2": ("opencv-python", "opencv-python-headless"),
    "open_clip": ("open_clip_torch",),
    "skimage": ("scikit-image",),
    "sklearn": ("scikit-learn",),
    "transformers": ("transformers", "tokenizers", "torchvision"),
}
_ROOT = Path(__file__).resolve().parents[3]


@dataclass(frozen=True)
class Source:
    digest: str
    imports: frozenset[str] = frozenset()  # absolute names; `from a import b` gives "a" and "a.b"
    global_names: frozenset[str] | None = None  # of a user's function; None if its text is unavailable


_module_sources: dict[str, tuple[object, Source]] = {}


def digest_source(tree: ast.AST, package: str = "") -> Source:
    """Hash `tree` without its comments, layout, docstrings and messages. `tree` is modified."""
    tree = _ProseRemover().visit(tree)
    imports: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imports |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            with contextlib.suppress(ImportError):  # a relative import outside a package
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                imports |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    digest = hashlib.sha256(ast.dump(tree).encode()).hexdigest()
    return Source(digest, frozenset(imports))


class _ProseRemover(ast.NodeTransformer):
    """Removes docstrings, the text of errors, warnings and assertions, and imports for type checkers."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST | None:
        return None if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.msg = None
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        function_name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if function_name == "warn" or function_name.endswith(("Error", "Exception", "Warning")):
            node.args = [argument for argument in node.args if not _contains_text(argument)]
        return self.generic_visit(node)

    def visit_If(self, node: ast.If) -> ast.AST | list[ast.stmt]:
        self.generic_visit(node)
        return node.orelse if getattr(node.test, "id", "") == "TYPE_CHECKING" else node


def _contains_text(tree: ast.AST) -> bool:
    return any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in ast.walk(tree))


# Modules of this package


def digest_modules(*names: str) -> dict[str, str]:
    """Digest these modules and the package's modules that they import, at any depth and inside functions."""
    digests: dict[str, str] = {}
    pending_names = list(names)
    while pending_names:
        name = pending_names.pop()
        if name not in digests and name not in _IGNORED_MODULES:
            source = read_module(name)
            digests[name] = source.digest
            pending_names += [imported for imported in source.imports if imported.startswith(PACKAGE)]
    return dict(sorted(digests.items()))


def get_loaded_digests() -> dict[str, str]:
    """Return the digest of every module that has entered a key in this process."""
    return {name: source.digest for name, (_, source) in _module_sources.items()}


def read_module(name: str) -> Source:
    """Digest a module once per import or reload: the running code does not change when its file does.

    `imports` holds the package's modules, and the top-level names of other packages.
    """
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if name not in _module_sources or _module_sources[name][0] is not spec:
        path = _get_module_path(name)
        package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        source = digest_source(ast.parse(path.read_bytes() if path.is_file() else ""), package)
        imports = {imported.partition(".")[0] for imported in source.imports} - {PACKAGE}
        imports |= {imported for imported in source.imports if is_package_module(imported)}
        # A file that was saved while Python ran may differ from the loaded code, so its digest is unique.
        is_edited = spec is not None and path.is_file() and IMPORTED_AT < path.stat().st_mtime <= time.time()
        _module_sources[name] = (
            spec,
            Source(uuid.uuid4().hex if is_edited else source.digest, frozenset(imports)),
        )
    return _module_sources[name][1]


def is_package_module(name: str) -> bool:
    return name.partition(".")[0] == PACKAGE and _get_module_path(name).is_file()


def _get_module_path(name: str) -> Path:
    stem = _ROOT.joinpath(*name.split("."))
    return stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")


# Functions of a user


@functools.lru_cache(maxsize=10_000)
def read_function(code: CodeType, package: str) -> Source:
    """Digest the text of a function in a file or notebook cell, if that text compiles to `code`.

    Otherwise the text is unavailable or was edited after it ran, and the digest is unique to this process.
    """
    linecache.checkcache(code.co_filename)
    with contextlib.suppress(SyntaxError, ValueError, StopIteration):
        tree, module_code = _parse_and_compile("".join(linecache.getlines(code.co_filename)))
        statement = next(node for node in tree.body if code.co_firstlineno <= (node.end_lineno or 0))
        nodes = [node for node in ast.walk(statement) if _get_first_line(node) == code.co_firstlineno]
        position = code.co_name, code.co_firstlineno
        # Python compiles a file as a whole, and IPython compiles a cell statement by statement.
        for compiled in (module_code, _compile_module(ast.Module([statement], []))):
            siblings = [
                other for other in walk_code(compiled) if (other.co_name, other.co_firstlineno) == position
            ]
            if nodes and code in siblings:
                source = digest_source(ast.parse("\n".join(map(ast.unparse, nodes))), package)
                digest = f"{source.digest}-{siblings.index(code)}"  # several lambdas may share a line
                scope = symtable.symtable(ast.unparse(statement), "", "exec")
                return Source(digest, source.imports, frozenset(_list_global_names(scope)))
    return Source(uuid.uuid4().hex)


def walk_code(code: CodeType) -> Iterator[CodeType]:
    """Yield `code` and the functions, classes and generator expressions that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from walk_code(constant)


def _list_global_names(scope: symtable.SymbolTable) -> list[str]:
    names = [symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global()]
    return names + [name for child in scope.get_children() for name in _list_global_names(child)]


@functools.lru_cache(maxsize=16)
def _parse_and_compile(text: str) -> tuple[ast.Module, CodeType]:
    tree = ast.parse(text)
    return tree, _compile_module(tree)


def _compile_module(tree: ast.Module) -> CodeType:
    return compile(tree, "", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)


def _get_first_line(node: ast.AST) -> int | None:
    """Return `co_firstlineno` of the function that `node` defines, if it defines one."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return (node.decorator_list[0] if node.decorator_list else node).lineno
    return node.lineno if isinstance(node, ast.Lambda) else None


# Installed libraries


@functools.cache
def get_library_versions(import_name: str) -> dict[str, str]:
    """Return the version of each distribution that provides a top-level package, without importing it."""
    if import_name in sys.stdlib_module_names or import_name in _IGNORED_LIBRARIES:
        return {}
    versions = read_versions(_DISTRIBUTION_NAMES.get(import_name, [import_name]))
    if not versions and (import_name in sys.modules or importlib.util.find_spec(import_name)):
        return read_versions(importlib.metadata.packages_distributions().get(import_name, []))
    return versions


def read_versions(distribution_names: Iterable[str]) -> dict[str, str]:
    versions = {}
    for name in distribution_names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
