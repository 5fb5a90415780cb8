"""The class names of published source models, and finding a user's names among them."""

import difflib
from collections import defaultdict
from collections.abc import Sequence

from vlodtta_lib.data.labels import get_imagenet_classes
from vlodtta_lib.data.names import format_label, normalize_class_key
from vlodtta_lib.errors import UserError

_CIFAR10 = "airplane automobile bird cat deer dog frog horse ship truck"
_CIFAR100 = """
apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus butterfly camel can
castle caterpillar cattle chair chimpanzee clock cloud cockroach couch crab crocodile cup dinosaur dolphin
elephant flatfish forest fox girl hamster house kangaroo keyboard lamp lawn_mower leopard lion lizard
lobster man maple_tree motorcycle mountain mouse mushroom oak_tree orange orchid otter palm_tree pear
pickup_truck pine_tree plain plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark
shrew skunk skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
CIFAR = {10: _CIFAR10.split(), 100: [format_label(name) for name in _CIFAR100.split()]}


def get_imagenet_names(subset: str) -> list[str]:
    """CLIP's names for ImageNet's 1,000 classes; WordNet's first word for timm's larger label sets."""
    if subset == "imagenet-1k":
        return list(get_imagenet_classes()[1])
    return [words[1] for words in get_imagenet_synonyms(subset)]


def get_imagenet_synonyms(subset: str) -> list[list[str]]:
    """Each class's WordNet id and words."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo(subset)
    return [[name, *info.label_name_to_description(name).split(", ")] for name in info.label_names()]


def find_class_indices(
    names: Sequence[str], model_classes: Sequence[str], synonyms: Sequence[Sequence[str]]
) -> list[int]:
    """The index of each of `names` in `model_classes`, compared by `normalize_class_key`.

    CLIP calls two ImageNet classes "missile": such a name means the next one in the model's order.
    """
    by_name, by_synonym = defaultdict(list), defaultdict(list)
    for index, name in enumerate(model_classes):
        by_name[normalize_class_key(name)].append(index)
    for index, words in enumerate(synonyms):
        for word in {*map(normalize_class_key, words)}:
            by_synonym[word].append(index)
    selected: dict[int, str] = {}
    for name in names:
        key = normalize_class_key(name)
        matches = by_name.get(key) or by_synonym.get(key)
        if not matches:
            closest = difflib.get_close_matches(name, model_classes, n=3) or model_classes[:3]
            raise UserError(
                f"The source model has no class {name!r}; it has, for example, {', '.join(closest)}. "
                "Use its names, or omit `model` to classify with CLIP alone, which takes any names."
            )
        if key not in by_name and len(matches) > 1:
            candidates = [model_classes[index] for index in matches]
            raise UserError(f"The class {name!r} may mean any of {candidates}. Choose one.")
        unused = [index for index in matches if index not in selected]
        if not unused:
            duplicate = selected[matches[0]]
            raise UserError(f"{duplicate!r} and {name!r} are one class of the source model. Drop one.")
        previous = next(reversed(selected), -1)
        selected[next((index for index in unused if index > previous), unused[0])] = name
    return list(selected)
