"""Tags on recordings that are many clips long."""

import numpy as np
import soundfile as sf

import sed_nb

RATE, CLIPS = 16000, 6
TIME = np.arange(int(0.4 * RATE)) / RATE
SOUNDS = {"buzz": np.sign(np.sin(2 * np.pi * 300 * TIME)), "tone": np.sin(2 * np.pi * 2500 * TIME)}


def recording(tags, rng):
    """(clips, samples) of noise in which each tag sounds once, and (clips, classes): where."""
    audio, truth = rng.normal(0, 0.02, (CLIPS, RATE)), np.zeros((CLIPS, len(SOUNDS)), bool)
    for tag in tags:
        clip, onset = rng.integers(CLIPS), rng.integers(RATE // 2)
        audio[clip, onset : onset + len(TIME)] += 0.1 * SOUNDS[tag]
        truth[clip, list(SOUNDS).index(tag)] = True
    return audio, truth


def test_only_the_clips_with_the_sound_learn_its_tag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, rows = np.random.default_rng(0), ["filename\tevent_labels"]
    (tmp_path / "audio").mkdir()
    for n, tags in enumerate([["buzz"], ["tone"], ["buzz", "tone"]] * 8):
        sf.write(f"audio/{n}.wav", recording(tags, rng)[0].ravel(), RATE)
        rows.append(f"{n}.wav\t{','.join(tags)}")
    (tmp_path / "tags.tsv").write_text("\n".join(rows))
    (tmp_path / "data_manifest.csv").write_text(
        "dataset,split,kind,audio,labels\nlong,weak,weak,audio,tags.tsv\n"
    )
    settings = {"batch": "0,8,0", "channels": "8,8,16", "checkpoint": "last", "device": "cpu"}
    detector = sed_nb.train(dataset="long", clip_seconds=1, steps=300, **settings).detector

    audio, truth = map(np.vstack, zip(*(recording(SOUNDS, rng) for _ in range(3)), strict=True))
    scores = np.vstack([detector.predict(clip, RATE).clip_scores for clip in audio])
    assert scores[truth].mean() > 0.8 and scores[~truth].mean() < 0.15  # inherited tags give 2/3
