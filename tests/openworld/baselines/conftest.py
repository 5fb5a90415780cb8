import numpy as np
import pytest
import torch

from tests.openworld import tiny

NOUNS = ["zebra_crossing", "Anvil", "anvil", *(f"thing_{number}" for number in range(40))]


@pytest.fixture(scope="session")
def clip_path(tmp_path_factory):
    return tiny.save_clip(tmp_path_factory.mktemp("clip"))


@pytest.fixture(scope="session")
def baseline_data(tmp_path_factory):
    """A small WordNet, and a random CLIPN in the published layout."""
    root = tmp_path_factory.mktemp("data")
    (root / "wordnet").mkdir()
    nouns = [f"{index:08} 06 n 01 {word} 0 000 | a gloss" for index, word in enumerate(NOUNS)]
    nouns += ["00000900 05 n 01 zebra 0 000 | an animal", "00000901 13 n 01 soup 0 000 | a food"]
    adjectives = ["00000001 00 a 02 able 0 second 0 000 | a gloss", "00000002 00 s 01 used_to(p) 0 000 | too"]
    for name, lines in (("data.noun", nouns), ("data.adj", adjectives)):
        (root / "wordnet" / name).write_text("\n".join(["  1 The licence comes first.", *lines]))

    weights = tiny.create_reference_clip(0).state_dict() | {"prompt_no": 0.02 * torch.randn(16, 77, 64)}
    for name, tensor in tiny.create_reference_clip(1).state_dict().items():
        if not name.startswith(("visual.", "logit_")):
            weights[name.replace(".", "_no.", 1) if "." in name else f"{name}_no"] = tensor
    (root / "checkpoints").mkdir()
    # CLIPN's training loop also saves the optimizer, whose rate its scheduler sets to a NumPy scalar.
    optimizer = torch.optim.AdamW([torch.zeros(1, requires_grad=True)])
    optimizer.param_groups[0]["lr"] = 3e-4 * np.cos(0.5)
    state_dict = {f"module.{name}": tensor for name, tensor in weights.items()}
    published = {"epoch": 10, "name": "clipn", "state_dict": state_dict, "optimizer": optimizer.state_dict()}
    torch.save(published, root / "checkpoints" / "clipn_vit_b_16.pt")
    return root


@pytest.fixture
def tiny_data(baseline_data, monkeypatch):
    monkeypatch.setenv("VLODTTA_DATA", str(baseline_data))
    return baseline_data
