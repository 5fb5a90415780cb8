import importlib.metadata
import sqlite3

import pytest
import torch

from vlodtta_lib.runtime import embeddings


@pytest.fixture
def encoded_texts():
    return []


@pytest.fixture
def embed(encoded_texts):
    def encode(texts):
        encoded_texts.extend(texts)
        return torch.tensor([[float(len(text))] for text in texts])

    def embed_texts(*texts, device_type="cpu"):
        return embeddings.embed(texts, encode, "lengths", 1, torch.float32, device_type).flatten().tolist()

    return embed_texts


def test_embed_key_covers_device_type_and_library_versions(embed, encoded_texts, monkeypatch):
    assert embed("a", "bb", "a") == [1, 2, 1]
    embed("a")
    assert encoded_texts == ["a", "bb"]
    embed("a", device_type="cuda")
    monkeypatch.setattr(embeddings, "_get_library_versions", embeddings._get_library_versions.__wrapped__)
    monkeypatch.setattr(importlib.metadata, "version", lambda name: "99.0")
    embed("bb")
    assert encoded_texts == ["a", "bb", "a", "bb"]


def test_embed_continues_with_one_warning_when_the_cache_is_damaged(embed, store):
    store.mkdir()
    (store / "embeddings-v1.sqlite").write_text("damaged" * 100)
    with pytest.warns(UserWarning, match="Delete the file") as warnings:
        assert embed("a", "bb") + embed("ccc") == [1, 2, 3]
    assert len(warnings) == 1


def test_embed_continues_when_the_cache_is_locked_and_retries_later(embed, encoded_texts, store, monkeypatch):
    monkeypatch.setattr(embeddings, "LOCK_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(embeddings, "RETRY_DELAY_SECONDS", 0)
    embed("a")
    database = sqlite3.connect(store / "embeddings-v1.sqlite")
    database.execute("BEGIN EXCLUSIVE")
    with pytest.warns(UserWarning, match="locked"):
        assert embed("a") == [1]
    database.close()
    assert embed("a") == [1]
    assert encoded_texts == ["a", "a"]
