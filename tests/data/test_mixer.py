"""Mixed clips, their stems and their labels agree, as read back from disk."""

import numpy as np
import pytest
import soundfile as sf

from sed_nb.data.mixer import Mixer, write_soundscapes
from sed_nb.data.mixer.synthesis import CLASSES, synthetic_bank


@pytest.fixture(scope="module")
def bank():
    return synthetic_bank(seed=0, size=2)


@pytest.mark.parametrize("level", [-40, -8])  # the louder overloads, and is turned down
def test_stems_sum_to_the_mix_and_sound_where_they_are_labelled(bank, tmp_path, level):
    mixer = Mixer(bank, events=(3, 6), level=(level, level))
    labels = write_soundscapes(mixer, tmp_path, count=len(CLASSES), seed=1, stems=True)
    assert labels.classes == sorted(CLASSES)
    for filename in labels.filenames:
        mix, rate = sf.read(tmp_path / filename)
        folder = tmp_path / filename.replace(".wav", "_events")
        stems = {path.stem: sf.read(path)[0] for path in folder.iterdir()}
        np.testing.assert_allclose(sum(stems.values()), mix, atol=2**-14)

        sounding, labelled = ({name: np.zeros(len(mix), bool) for name in CLASSES} for _ in "ab")
        for name, stem in stems.items():
            if name.startswith("foreground"):
                first, last = np.flatnonzero(stem)[[0, -1]]
                sounding[name.partition("_")[2]][first : last + 1] = True
        for _, onset, offset, name in labels.select([filename]).events.values:
            labelled[name][round(onset * rate) : round(offset * rate)] = True
        assert all(np.array_equal(sounding[name], labelled[name]) for name in CLASSES)


def test_a_clip_depends_only_on_the_seed_and_its_number(bank, tmp_path):
    for name, count, seed in [("two", 2, 0), ("three", 3, 0), ("other", 2, 1)]:
        write_soundscapes(Mixer(bank), tmp_path / name, count, seed)
    clips = {path.name: (path / "00001.wav").read_bytes() for path in tmp_path.iterdir()}
    assert clips["two"] == clips["three"] != clips["other"]
