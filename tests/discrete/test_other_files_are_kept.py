from pathlib import Path

import pytest

import opfnet
from opfnet.discrete.branching import load_policy, load_samples, save_samples
from opfnet.discrete.commitment import load_labels
from opfnet.discrete.maxcut import load_gate

STORED = Path(__file__).parent / "stored"
WRITERS = {
    "policy_v1.safetensors": lambda source, path: load_policy(source).save(path),
    "samples_v1.safetensors": lambda source, path: save_samples(load_samples(source), path),
    "maxcut_gate_v1.json": lambda source, path: load_gate(source).save(path),
    "replanning_labels_v1.json": lambda source, path: load_labels(source).save(path),
}


@pytest.mark.parametrize("own", WRITERS)
def test_only_a_file_of_the_same_kind_is_replaced(tmp_path, own):
    path = tmp_path / own
    for content in [b"[1, 2]", b'{"demand": [1]}', *((STORED / name).read_bytes() for name in WRITERS.keys() - {own})]:
        path.write_bytes(content)
        with pytest.raises(opfnet.InputError, match="is left alone"):
            WRITERS[own](STORED / own, path)
        assert path.read_bytes() == content
    path.write_bytes((STORED / own).read_bytes())
    WRITERS[own](path, path)
