"""The checks of `your_own_data`. Messages name that notebook's parameters."""

from pathlib import Path

from vlodtta_lib.data import find_images, get_task
from vlodtta_lib.data.manifests import list_manifest_names
from vlodtta_lib.errors import UserError

_UNLABELLED_HINT = 'For images without labels, set `classes`, such as "cat,dog".'


def choose_methods(dataset: str, has_classes: bool, has_model: bool) -> str:
    """The default of `compare` for `dataset`, which is the notebook's `folder`.

    Raises:
        UserError: `dataset` does not exist, or it has no labels and the notebook's `classes` is not set.
    """
    path = Path(dataset).expanduser()
    is_name = dataset in list_manifest_names()
    if is_name and has_classes and not path.exists():
        raise UserError(f"`folder` names the data set {dataset}, which has labels. Remove `classes`.")
    if not is_name and not path.exists():
        raise UserError(
            f"`folder` does not exist: there is no {path.absolute()}. Set it to your images' path."
        )
    if has_classes or _get_labelled_task(dataset, None if is_name else path) == "detection":
        return "zero-shot,vlod-tta,vlod-tta-plus"
    return "test,vlbo,vlbo-plus" if has_model else "clip,vlbo-plus"


def _get_labelled_task(dataset: str, path: Path | None) -> str:
    try:
        task = get_task(dataset)
    except UserError as error:
        raise UserError(f"{error} {_UNLABELLED_HINT}") from None
    is_class_tree = path is not None and path.is_dir() and task == "classification"
    if is_class_tree and len({image.parent for image in find_images(dataset)}) == 1:
        raise UserError(
            f"`folder` has neither boxes nor a directory per class: {dataset}. {_UNLABELLED_HINT}"
        )
    return task
